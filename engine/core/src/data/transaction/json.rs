//! Transactions written as JSON.

use std::borrow::Cow;

use serde::Deserialize;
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
        let changes: Result<Vec<&RawValue>, _> = if text.trim_start().starts_with('[') {
            serde_json::from_str(text)
        } else {
            serde_json::from_str(text).map(|change| vec![change])
        };
        let changes = changes.map_err(|error| {
            let place = match error.line() {
                1 => format!("column {}", error.column()),
                line => format!("line {line}, column {}", error.column()),
            };
            Error::new(Code::Syntax, format!("not JSON: {} at {place}", cause(&error)))
        })?;
        let mut transaction = Transaction::new();
        for (at, change) in changes.into_iter().enumerate() {
            let with_place = |error: Error| error.about(format_args!("change {}", at + 1));
            transaction = transaction.with_written(change.get()).map_err(with_place)?;
        }
        Ok(transaction)
    }

    fn with_written(self, change: &str) -> Result<Transaction> {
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
        match (op, row, to) {
            (Op::Advance, None, Some(to)) => Ok(self.with(op, &dataset, to)),
            (Op::Advance, ..) => refuse("`advance` needs a time as its `to`, and takes no `row`"),
            (_, _, Some(_)) => refuse("only `advance` takes `to`"),
            (_, Some(row), None) if row.get().starts_with('{') => Ok(self.with(op, &dataset, row)),
            (_, Some(_), None) => refuse("`row` must be an object"),
            (_, None, None) => refuse("missing field `row`, which must be an object"),
        }
    }
}

/// The message without its place, which counts from the start of whatever piece was being read.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}
