//! What can go wrong with a connection, and whether trying again could help.

use std::{fmt, io};

use tallyflow::extend::Failure;

#[derive(Debug)]
pub(super) enum Error {
    Lost(io::Error),
    /// With its SQLSTATE.
    Server(String, String),
    Other(Failure),
}

pub(super) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl Into<Failure>) -> Error {
        Error::Other(message.into())
    }

    pub fn garbled() -> Error {
        Error::new("the server's answer is not PostgreSQL's protocol")
    }

    pub fn has_state(&self, start: &str) -> bool {
        matches!(self, Error::Server(state, _) if state.starts_with(start))
    }

    pub fn is_passing(&self) -> bool {
        // A connection's failure, a rollback, too few resources, a slot still in use, and an operator's stop.
        matches!(self, Error::Lost(_))
            || ["08", "40", "53", "55006", "57"].iter().any(|class| self.has_state(class))
    }

    /// Adds what to do about it, if the server refused with this state.
    pub fn advising(self, start: &str, advice: impl fmt::Display) -> Error {
        match self {
            Error::Server(state, message) if state.starts_with(start) => {
                Error::Server(state, format!("{message}; {advice}"))
            }
            other => other,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::Lost(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        Error::Other(failure)
    }
}

impl From<tallyflow::Error> for Error {
    fn from(error: tallyflow::Error) -> Error {
        Error::new(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Lost(error) => error.fmt(f),
            Error::Server(_, message) => write!(f, "PostgreSQL says: {message}"),
            Error::Other(failure) => failure.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
