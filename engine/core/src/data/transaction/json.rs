//! Transactions written as JSON, which are packed as they are read.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tallyflow_operators::value::json::Reader;

use super::Op;
use crate::data::{Code, Error, Result, Transaction};

/// The fields of a change that have been read so far.
#[derive(Default)]
struct Written<'a> {
    op: Option<Op>,
    dataset: Option<Cow<'a, str>>,
    row: Option<WrittenRow<'a>>,
    to: Option<&'a RawValue>,
}

enum WrittenRow<'a> {
    Packed,
    /// It came ahead of the fields that say what to do with it.
    Waiting(&'a RawValue),
}

impl Transaction {
    /// Reads one change, or a list of them.
    ///
    /// ```
    /// # use tallyflow::Transaction;
    /// let change = r#"{"op": "insert", "dataset": "sales", "row": {"id": 7, "revenue": 12.50}}"#;
    /// assert_eq!(Transaction::from_json(change)?.len(), 1);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn from_json(text: &str) -> Result<Transaction> {
        Transaction::new().with_json(text)
    }

    /// Adds the changes that [`Transaction::from_json`] would read. It fails as soon as they outgrow its
    /// [budget](Transaction::within).
    pub fn with_json(mut self, text: &str) -> Result<Transaction> {
        match self.add_changes(&mut Reader::new(text)) {
            Ok(()) => Ok(self),
            // A mistake in the syntax, even a later one, explains more than any other refusal.
            Err(refusal) => Err(syntax_error(text).unwrap_or(refusal)),
        }
    }

    fn add_changes(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        if reader.eat("[") {
            let mut is_first = true;
            let mut number = 0;
            while reader.has_item("]", &mut is_first).map_err(invalid)? {
                number += 1;
                self.add_numbered(number, reader)?;
            }
        } else {
            self.add_numbered(1, reader)?;
        }
        reader.end().map_err(invalid)
    }

    fn add_numbered(&mut self, number: usize, reader: &mut Reader<'_>) -> Result<()> {
        self.add_change(reader).map_err(|error| error.about(format_args!("change {number}")))?;
        self.0.require_within_budget()
    }

    fn add_change(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let Written { op, dataset, row, to } = self.read_fields(reader)?;
        let op = op.ok_or_else(|| invalid("missing field `op`"))?;
        let dataset = dataset.ok_or_else(|| invalid("missing field `dataset`"))?;
        let value = match (op, row, to) {
            (Op::Advance, None, Some(to)) => Ok(to),
            (Op::Advance, ..) => Err("`advance` needs a time as its `to`, and takes no `row`"),
            (_, _, Some(_)) => Err("only `advance` takes `to`"),
            (_, Some(WrittenRow::Packed), None) => return Ok(()),
            (_, Some(WrittenRow::Waiting(row)), None) if row.get().starts_with('{') => Ok(row),
            (_, Some(WrittenRow::Waiting(_)), None) => Err("`row` must be an object"),
            (_, None, None) => Err("missing field `row`, which must be an object"),
        };
        self.0.push(op, &dataset, &value.map_err(invalid)?);
        Ok(())
    }

    fn read_fields<'a>(&mut self, reader: &mut Reader<'a>) -> Result<Written<'a>> {
        if !reader.eat("{") {
            return Err(invalid("a change is an object with `op`, `dataset` and `row`"));
        }
        let mut written = Written::default();
        let mut is_first = true;
        while reader.has_item("}", &mut is_first).map_err(invalid)? {
            let name = reader.name().map_err(invalid)?;
            let is_repeat = match &*name {
                "op" => written.op.replace(op_named(&text_of(&name, reader)?)?).is_some(),
                "dataset" => written.dataset.replace(text_of(&name, reader)?).is_some(),
                "row" | "to" if reader.eat("null") => false,
                "row" => {
                    let row = self.read_row(&written, reader)?;
                    written.row.replace(row).is_some()
                }
                "to" => written.to.replace(reader.raw_value().map_err(invalid)?).is_some(),
                _ => {
                    let expected = "expected one of `op`, `dataset`, `row`, `to`";
                    return Err(invalid(format!("unknown field `{name:.60}`, {expected}")));
                }
            };
            if is_repeat {
                return Err(invalid(format!("duplicate field `{name}`")));
            }
        }
        Ok(written)
    }

    fn read_row<'a>(&mut self, so_far: &Written<'_>, reader: &mut Reader<'a>) -> Result<WrittenRow<'a>> {
        let row = match (so_far.op, &so_far.dataset) {
            (Some(op), Some(dataset)) if reader.rest().starts_with('{') => {
                self.0.push_json(op, dataset, reader).map(|()| WrittenRow::Packed)
            }
            _ => reader.raw_value().map(WrittenRow::Waiting),
        };
        row.map_err(invalid)
    }
}

fn text_of<'a>(field: &str, reader: &mut Reader<'a>) -> Result<Cow<'a, str>> {
    reader.string().map_err(|_| invalid(format!("`{field}` must be text")))
}

fn op_named(name: &str) -> Result<Op> {
    match name {
        "insert" | "upsert" => Ok(Op::Insert),
        "update" => Ok(Op::Update),
        "delete" => Ok(Op::Delete),
        "advance" => Ok(Op::Advance),
        _ => Err(Error::unknown(
            Code::UnknownOp,
            "op",
            name,
            ["insert", "upsert", "update", "delete", "advance"],
        )),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidChange, message.into())
}

/// What is wrong with some text as JSON, if anything is.
fn syntax_error(text: &str) -> Option<Error> {
    let error = serde_json::from_str::<IgnoredAny>(text).err()?;
    let place = match error.line() {
        1 => format!("column {}", error.column()),
        line => format!("line {line}, column {}", error.column()),
    };
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Some(Error::new(Code::Syntax, format!("not JSON: {cause} at {place}")))
}
