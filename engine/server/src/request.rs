//! Reads a request's path, query and headers. What is wrong is refused as a `Problem`, and not in axum's words.

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};

use serde_json::value::RawValue;
use tallyflow::{Code, Value};

use crate::problem::Problem;

/// The name of a dataset or a view, from the path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Name, Problem> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(name)) => Ok(Name(name)),
            Err(_) => Err(Problem::bad(Code::Syntax, "the name in the path is not UTF-8")),
        }
    }
}

/// A header's value, if it is there and is text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The decoded names and values of a query string, in order.
pub fn query_pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// The parameters of a query string. Each is one that the route takes, and was given once.
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// Refuses any that is not `known`, since passing over a misspelt `match` would give the wrong rows.
    pub fn of(uri: &Uri, known: &[&str]) -> Result<Parameters, Problem> {
        let mut parameters = BTreeMap::new();
        for (name, value) in query_pairs(uri) {
            if !known.contains(&&*name) {
                let known =
                    if known.is_empty() { "none".into() } else { format!("`{}`", known.join("`, `")) };
                return Err(Problem::bad(
                    Code::UnknownKey,
                    format!("unknown parameter `{name:.100}`; this route takes {known}"),
                ));
            }
            if parameters.contains_key(&*name) {
                return Err(Problem::bad(
                    Code::InvalidParameter,
                    format!("the parameter `{name}` is given twice"),
                ));
            }
            parameters.insert(name.into_owned(), value.into_owned());
        }
        Ok(Parameters(parameters))
    }

    /// Refuses any parameter, for a route that takes none.
    pub fn require_none(uri: &Uri) -> Result<(), Problem> {
        Parameters::of(uri, &[])?;
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>, Problem> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let count = text.parse().map_err(|_| must_be(name, "a whole number, 0 or more"))?;
        Ok(Some(count))
    }

    /// A parameter with no value, as in `?dryRun`, is true.
    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        match self.text(name) {
            Some("" | "true" | "1") => Ok(true),
            None | Some("false" | "0") => Ok(false),
            Some(_) => Err(must_be(name, "true or false")),
        }
    }
}

/// The values that a `match` asks for, by column.
pub fn matching(json: Option<&str>) -> Result<BTreeMap<String, Value>, Problem> {
    // The raw text keeps every digit of a number.
    let written: BTreeMap<String, &RawValue> = serde_json::from_str(json.unwrap_or("{}"))
        .map_err(|_| must_be("match", r#"a JSON object, such as {"region": "north"}"#))?;
    written.into_iter().map(|(column, value)| Ok((column, Value::from_json(value.get())?))).collect()
}

pub fn must_be(name: &str, wanted: &str) -> Problem {
    Problem::bad(Code::InvalidParameter, format!("`{name}` must be {wanted}"))
}
