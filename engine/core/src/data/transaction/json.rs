//! Transactions written as JSON.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Op;
use crate::data::{Code, Error, Result, Transaction};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a change, with `op`, `dataset` and `row`")]
struct Written<'a> {
    #[serde(borrow)]
    op: Cow<'a, str>,
    #[serde(borrow)]
    dataset: Cow<'a, str>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
    #[serde(borrow)]
    to: Option<&'a RawValue>,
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
        let outcome = if text.trim_start().starts_with('[') {
            let mut reader = serde_json::Deserializer::from_str(text);
            reader.deserialize_seq(ListReader(&mut self)).and_then(|added| reader.end().map(|()| added))
        } else {
            serde_json::from_str(text).map(|change| self.add_numbered(1, change))
        };
        let added = outcome.map_err(|error| {
            let place = match error.line() {
                1 => format!("column {}", error.column()),
                line => format!("line {line}, column {}", error.column()),
            };
            Error::new(Code::Syntax, format!("not JSON: {} at {place}", cause(&error)))
        })?;
        added.map(|()| self)
    }

    fn add_numbered(&mut self, number: usize, change: &RawValue) -> Result<()> {
        self.add_written(change.get()).map_err(|error| error.about(format_args!("change {number}")))?;
        self.0.require_within_budget()
    }

    fn add_written(&mut self, change: &str) -> Result<()> {
        // serde would also take a list, as the fields in order.
        if !change.starts_with('{') {
            return Err(Error::new(
                Code::InvalidChange,
                "a change is an object with `op`, `dataset` and `row`",
            ));
        }
        let Written { op, dataset, row, to } =
            serde_json::from_str(change).map_err(|error| Error::new(Code::InvalidChange, cause(&error)))?;
        let op = match &*op {
            "insert" | "upsert" => Op::Insert,
            "update" => Op::Update,
            "delete" => Op::Delete,
            "advance" => Op::Advance,
            other => {
                return Err(Error::unknown(
                    Code::UnknownOp,
                    "op",
                    other,
                    ["insert", "upsert", "update", "delete", "advance"],
                ));
            }
        };
        let refuse = |message| Err(Error::new(Code::InvalidChange, message));
        let value = match (op, row, to) {
            (Op::Advance, None, Some(to)) => Ok(to),
            (Op::Advance, ..) => refuse("`advance` needs a time as its `to`, and takes no `row`"),
            (_, _, Some(_)) => refuse("only `advance` takes `to`"),
            (_, Some(row), None) if row.get().starts_with('{') => Ok(row),
            (_, Some(_), None) => refuse("`row` must be an object"),
            (_, None, None) => refuse("missing field `row`, which must be an object"),
        }?;
        self.0.push(op, &dataset, &value);
        Ok(())
    }
}

/// Adds a list's changes to a transaction as they are read. It gives the first refusal, if there is one.
struct ListReader<'t>(&'t mut Transaction);

impl<'a> Visitor<'a> for ListReader<'_> {
    type Value = Result<()>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of changes")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Result<()>, A::Error> {
        let mut outcome = Ok(());
        let mut number = 0;
        // The list is read to its end even after a refusal, since a mistake in its syntax would explain more.
        while let Some(change) = list.next_element()? {
            number += 1;
            if outcome.is_ok() {
                outcome = self.0.add_numbered(number, change);
            }
        }
        Ok(outcome)
    }
}

/// The message without its place, which counts from the start of whatever piece was being read.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}
