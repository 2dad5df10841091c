//! SQL's three-valued logic, in which null stands for unknown.

use crate::value::Datum;
use crate::value::fault::Fault;

/// Three-valued `and` and `or`: `decisive` as soon as it comes, else null if any was, else its opposite.
#[inline]
pub(super) fn until(
    decisive: bool,
    truths: impl Iterator<Item = Result<Option<bool>, Fault>>,
) -> Result<Datum<'static>, Fault> {
    let mut result = Datum::Bool(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Datum::Bool(decisive)),
            Some(_) => {}
            None => result = Datum::Null,
        }
    }
    Ok(result)
}

#[inline]
pub(super) fn truth(operation: &str, datum: Datum<'_>) -> Result<Option<bool>, Fault> {
    match datum {
        Datum::Bool(truth) => Ok(Some(truth)),
        Datum::Null => Ok(None),
        other => Err(Fault::wrong_type(operation, "true or false", other)),
    }
}

#[inline]
pub(super) fn ternary(truth: Option<bool>) -> Datum<'static> {
    truth.map_or(Datum::Null, Datum::Bool)
}
