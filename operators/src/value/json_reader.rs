//! Checks JSON text and packs its values, in one pass. `serde_json` would turn numbers into floats.
//!
//! It only notices a mistake in the syntax. `serde_json` is then asked to say what and where that is.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Datum, Decimal, RowBuf};

/// The deepest nesting that can be handled at all, whatever the limit is set to.
pub const DEEPEST: usize = 256;

/// Packs the value that JSON text spells, and returns how deeply it nests.
pub fn pack(text: &str, into: &mut RowBuf) -> Result<usize, String> {
    let mut reader = Reader::new(text);
    let depth = reader.pack_value(into, 0).and_then(|depth| reader.end().map(|()| depth));
    depth.map_err(|cause| {
        serde_json::from_str::<IgnoredAny>(text).err().map_or(cause, |error| error.to_string())
    })
}

/// The number that JSON spells so: an int, a decimal past 64 bits, or a float if it has a point or an exponent.
pub fn number_by_spelling(text: &str) -> Result<Datum<'static>, String> {
    let number = if text.contains(['.', 'e', 'E']) {
        text.parse().ok().filter(|float: &f64| float.is_finite()).map(Datum::Float)
    } else {
        text.parse().ok().map(Datum::Int).or_else(|| Decimal::parse(text).map(Datum::Decimal))
    };
    number.ok_or_else(|| format!("the number {text:.60} is too large"))
}

/// The JSON text that has yet to be read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// Starts on some text.
    pub fn new(text: &'a str) -> Self {
        Reader(text)
    }

    /// What is left, from the next token on.
    #[inline]
    pub fn rest(&mut self) -> &'a str {
        while let [b' ' | b'\t' | b'\r' | b'\n', ..] = self.0.as_bytes() {
            self.0 = &self.0[1..];
        }
        self.0
    }

    /// Passes over `token` if it is next.
    #[inline]
    pub fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest().strip_prefix(token) else { return false };
        self.0 = rest;
        true
    }

    /// Fails unless nothing is left.
    pub fn end(&mut self) -> Result<(), String> {
        if self.rest().is_empty() { Ok(()) } else { Err(malformed()) }
    }

    /// Whether a list or an object has another item, given its closing bracket and whether it has had any.
    #[inline]
    pub fn has_item(&mut self, close: &str, is_first: &mut bool) -> Result<bool, String> {
        if self.eat(close) {
            return Ok(false);
        }
        if std::mem::take(is_first) || self.eat(",") { Ok(true) } else { Err(malformed()) }
    }

    /// Takes the name of an object's entry, and its colon.
    #[inline]
    pub fn name(&mut self) -> Result<Cow<'a, str>, String> {
        let name = self.string()?;
        if self.eat(":") { Ok(name) } else { Err(malformed()) }
    }

    /// Takes the next value if it is a number, as it is spelt.
    #[inline]
    pub fn number(&mut self) -> Option<&'a str> {
        let bytes = self.rest().as_bytes();
        // Where a run of digits ends, if one starts here.
        let digits = |start: usize| {
            let count = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (count > 0).then_some(start + count)
        };
        let mut end = usize::from(*bytes.first()? == b'-');
        end = if *bytes.get(end)? == b'0' { end + 1 } else { digits(end)? };
        if bytes.get(end) == Some(&b'.') {
            end = digits(end + 1)?;
        }
        if let Some(b'e' | b'E') = bytes.get(end) {
            let has_sign = matches!(bytes.get(end + 1), Some(b'+' | b'-'));
            end = digits(end + 1 + usize::from(has_sign))?;
        }
        Some(self.take(end))
    }

    /// Takes the next value, which must be a string.
    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, str>, String> {
        let [b'"', text @ ..] = self.rest().as_bytes() else { return Err(malformed()) };
        match text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            Some(len) if text[len] == b'"' => Ok(Cow::Borrowed(&self.take(len + 2)[1..=len])),
            _ => self.escaped_string().map(Cow::Owned),
        }
    }

    fn escaped_string(&mut self) -> Result<String, String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        // That is all that can be wrong with a string whose syntax is right.
        let string = strings.next().and_then(Result::ok).ok_or("a `\\u` escape is half of a pair")?;
        self.take(strings.byte_offset());
        Ok(string)
    }

    /// Takes the next value as it is written.
    pub fn raw_value(&mut self) -> Result<&'a RawValue, String> {
        let mut deserializer = serde_json::Deserializer::from_str(self.rest());
        let value: &RawValue = serde::Deserialize::deserialize(&mut deserializer).map_err(|_| malformed())?;
        self.take(value.get().len());
        Ok(value)
    }

    /// Packs the next value, which lies inside `depth` others, and returns the greatest depth reached.
    pub fn pack_value(&mut self, into: &mut RowBuf, depth: usize) -> Result<usize, String> {
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let start = into.as_bytes().len();
        let mut deepest = depth + 1;
        let mut is_first = true;
        if self.eat("[") {
            while self.has_item("]", &mut is_first)? {
                deepest = deepest.max(self.pack_value(into, depth + 1)?);
            }
            into.wrap_list(start);
        } else if self.eat("{") {
            while self.has_item("}", &mut is_first)? {
                into.push(Datum::Text(&self.name()?));
                deepest = deepest.max(self.pack_value(into, depth + 1)?);
            }
            into.wrap_object(start).map_err(|name| repeated_name(&name))?;
        } else {
            self.pack_scalar(into)?;
            return Ok(depth);
        }
        Ok(deepest)
    }

    fn pack_scalar(&mut self, into: &mut RowBuf) -> Result<(), String> {
        match self.number() {
            Some(number) => into.push(number_by_spelling(number)?),
            None if self.eat("null") => into.push(Datum::Null),
            None if self.eat("true") => into.push(Datum::Bool(true)),
            None if self.eat("false") => into.push(Datum::Bool(false)),
            None => into.push(Datum::Text(&self.string()?)),
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(len);
        self.0 = rest;
        taken
    }
}

#[cold]
fn malformed() -> String {
    "this is not JSON".into()
}

/// The message for nesting past [`DEEPEST`].
pub fn too_deep() -> String {
    format!("a value is nested more than {DEEPEST} deep, past the limit `json_depth`")
}

/// The message for an object with two entries of one name.
pub fn repeated_name(name: &str) -> String {
    format!("`{name}` is given twice in one object")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_just_what_serde_json_does() {
        const PIECES: [&str; 22] = [
            "{", "}", "[", "]", ",", ":", " ", "\n", "\"", "\\", "\"é\"", "\"\\n\"", "0", "1", "-", "+", ".",
            "e", "null", "true", "fals", "\u{1}",
        ];
        let valid =
            [r#"{"a": [1.5e-3, -0, {}], "b": "x\u00e9", "c": null}"#, r#"[[], true, 10.25, "é"]"#, "-12"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut text = rng.choice(valid).unwrap().to_string();
            for _ in 0..rng.usize(1..3) {
                let start = text.floor_char_boundary(rng.usize(..=text.len()));
                let end = text.floor_char_boundary(start + rng.usize(..3));
                text.replace_range(start..end, if rng.bool() { rng.choice(PIECES).unwrap() } else { "" });
            }
            let mut row = RowBuf::default();
            let outcome = pack(&text, &mut row);
            let expected = serde_json::from_str::<serde_json::Value>(&text);
            if outcome.as_ref().is_err_and(|cause| cause.contains("twice")) {
                continue;
            }
            assert_eq!(outcome.is_ok(), expected.is_ok(), "{text}");
            taken += usize::from(outcome.is_ok());
        }
        assert!((2_000..18_000).contains(&taken), "{taken}");
    }
}
