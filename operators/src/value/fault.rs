//! Evaluation errors, which are data: they come and go with the rows that cause them.

use serde::{Deserialize, Serialize};

use crate::value::Datum;

/// Why a value could not be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// A divisor was zero.
    DivisionByZero,
    /// The result does not fit its type.
    Overflow,
    /// An operand has a type that the operation does not take.
    WrongType,
    /// An operand has the right type and a value that makes no sense, as in `sqrt(-1)`.
    InvalidValue,
    /// The result is larger than a limit allows.
    Limit,
    /// The host's code failed or panicked.
    Host,
    /// A typed column could not be written to its file or read back.
    Spill,
    /// An `assert` does not hold.
    Assertion,
}

impl Cause {
    /// Every cause, indexed by its discriminant.
    pub const ALL: [Cause; 8] = [
        Cause::DivisionByZero,
        Cause::Overflow,
        Cause::WrongType,
        Cause::InvalidValue,
        Cause::Limit,
        Cause::Host,
        Cause::Spill,
        Cause::Assertion,
    ];
}

/// A cause and its wording. Boxed, so that a `Result` is no larger than a datum.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fault(Box<(Cause, String)>);

impl Fault {
    /// A fault with its own wording.
    #[cold]
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Fault(Box::new((cause, message.into())))
    }

    /// A zero divisor.
    #[cold]
    pub fn division_by_zero() -> Self {
        Fault::new(Cause::DivisionByZero, "division by zero")
    }

    /// A result that does not fit `room`, such as "a 64-bit int".
    #[cold]
    pub fn overflow(room: &str) -> Self {
        Fault::new(Cause::Overflow, format!("overflow: the result does not fit {room}"))
    }

    /// `operation` needs `wanted`, such as "a number", and was given `found`.
    #[cold]
    pub fn wrong_type(operation: &str, wanted: &str, found: Datum<'_>) -> Self {
        Fault::new(Cause::WrongType, format!("`{operation}` needs {wanted}, but got {}", found.describe()))
    }

    /// A value of the right type that the operation cannot take.
    #[cold]
    pub fn invalid(message: impl Into<String>) -> Self {
        Fault::new(Cause::InvalidValue, message)
    }

    /// Fails if a computed value of `len` bytes is past the limit on rows.
    pub fn unless_within(len: usize, row_bytes: usize) -> Result<(), Fault> {
        if len <= row_bytes {
            return Ok(());
        }
        Err(Fault::new(
            Cause::Limit,
            format!("the result is longer than {row_bytes} bytes, the limit `row_bytes`"),
        ))
    }

    /// The kind of fault.
    pub fn cause(&self) -> Cause {
        self.0.0
    }

    /// The bytes held outside the value itself.
    pub fn heap_size(&self) -> usize {
        size_of::<(Cause, String)>() + self.0.1.capacity()
    }

    /// What went wrong, for a person.
    pub fn message(&self) -> &str {
        &self.0.1
    }
}
