//! JSON and JSON Lines. Rows go to the engine as text, so that their numbers keep every digit.

use serde_json::value::RawValue;
use tallyflow::Load;

use crate::error::{Lines, Problem};

pub(crate) fn read(text: &str, load: &mut Load<'_>) -> Result<(), Problem> {
    let mut lines = Lines::new(text.as_bytes());
    let mut insert = |row: &RawValue| {
        let line = lines.at(row.get().as_ptr().addr() - text.as_ptr().addr());
        if !row.get().starts_with('{') {
            return Err(Problem::new(line, format_args!("a row must be an object, not `{:.40}`", row.get())));
        }
        load.insert(line, row);
        Ok(())
    };
    if text.trim_start().starts_with('[') {
        return serde_json::from_str::<Vec<&RawValue>>(text)
            .map_err(malformed)?
            .into_iter()
            .try_for_each(insert);
    }
    serde_json::Deserializer::from_str(text).into_iter().try_for_each(|row| insert(row.map_err(malformed)?))
}

fn malformed(error: serde_json::Error) -> Problem {
    let message = error.to_string();
    let cause = message.trim_end_matches(&format!(" at line {} column {}", error.line(), error.column()));
    Problem::new(error.line() as u64, format_args!("not JSON: {cause} at column {}", error.column()))
}
