//! What can go wrong with a connection, and whether trying again could help.

use std::{fmt, io};

use tallyflow::extend::Failure;

#[derive(Debug)]
pub(super) enum Error {
    /// The connection could not be made, or has been lost.
    Lost(io::Error),
    /// The server has refused, with this SQLSTATE and this message.
    Server(String, String),
    /// A table was altered while its snapshot was being taken.
    Altered,
    Other(Failure),
}

pub(super) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The SQLSTATE of a slot or a publication that is not there.
    pub const UNDEFINED_OBJECT: &str = "42704";

    pub fn lost(cause: impl Into<Failure>) -> Error {
        Error::Lost(io::Error::other(cause))
    }

    pub fn new(message: impl Into<Failure>) -> Error {
        Error::Other(message.into())
    }

    pub fn garbled() -> Error {
        Error::new("the server's answer is not PostgreSQL's protocol")
    }

    pub fn has_state(&self, start: &str) -> bool {
        matches!(self, Error::Server(state, _) if state.starts_with(start))
    }

    /// Whether it is likely to pass by itself.
    pub fn is_transient(&self) -> bool {
        // A connection's failure, too few resources, and an operator's stop.
        matches!(self, Error::Lost(_))
            || self.is_contention()
            || ["08", "53", "57"].iter().any(|class| self.has_state(class))
    }

    /// Whether another session was in the way.
    pub fn is_contention(&self) -> bool {
        // A rollback, a slot that is in use, and a lock that is held.
        matches!(self, Error::Altered) || ["40", "55006", "55P03"].iter().any(|class| self.has_state(class))
    }

    /// Whether replication has failed because its slot or a publication has gone, or the slot is no longer valid.
    pub fn is_loss_of_changes(&self) -> bool {
        self.has_state(Error::UNDEFINED_OBJECT) || self.has_state("55000")
    }

    /// Takes a missing table or schema to mean that it was altered since it was looked up.
    pub fn or_altered(self) -> Error {
        if self.has_state("42P01") || self.has_state("3F000") { Error::Altered } else { self }
    }

    /// Joins the failures of two hosts into one, which is transient if either is.
    pub fn and(self, other: Error) -> Error {
        let both = format!("{self}; {other}");
        if self.is_transient() || other.is_transient() { Error::lost(both) } else { Error::new(both) }
    }

    /// Adds what to do about it, if the server refused with this state.
    pub fn with_advice(self, start: &str, advice: impl fmt::Display) -> Error {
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
            Error::Altered => f.write_str("a table was altered while its snapshot was being taken"),
            Error::Other(failure) => failure.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Error::Other(failure) = self { Some(&**failure) } else { None }
    }
}
