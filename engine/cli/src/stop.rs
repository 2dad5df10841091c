//! The ways in which a command ends early, and their exit statuses.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;
use std::sync::Once;

use tallyflow::Code;

use crate::screen::{printable_lines, say_styled};

/// Why a command ends early.
pub enum Stop {
    /// The view is failed at the end, with this report.
    Failed(String),
    /// A document, an input or a flag is refused, with this report.
    Refused(String),
    /// The document has a mistake. The report shows its place, and may have colours.
    Mistake(String),
    /// The engine cannot go on, and the log says why.
    Logged,
    /// Whoever was reading the output has gone.
    PipeClosed,
}

impl Stop {
    pub fn refused(message: impl Display) -> Stop {
        Stop::Refused(format!("error: {message}"))
    }

    pub fn exit(self) -> ExitCode {
        ExitCode::from(self.report())
    }

    /// Ends the process from any thread.
    pub fn exit_now(self) {
        std::process::exit(self.report().into())
    }

    /// Says why it ends, unless another thread has, and returns the status.
    fn report(self) -> u8 {
        static REPORT: Once = Once::new();
        let (report, status) = match self {
            Stop::Failed(report) => (printable_lines(&report), 1),
            Stop::Refused(report) => (printable_lines(&report), 2),
            Stop::Mistake(report) => (report, 2),
            Stop::Logged => return 2,
            Stop::PipeClosed => return 0,
        };
        REPORT.call_once(|| say_styled(&report));
        status
    }
}

impl From<tallyflow::Error> for Stop {
    fn from(error: tallyflow::Error) -> Stop {
        Stop::Refused(format!("error[{}]: {error}", error.code()))
    }
}

impl From<tallyflow_sources::Error> for Stop {
    fn from(error: tallyflow_sources::Error) -> Stop {
        match error.code() {
            code @ Code::MemoryLimit => Stop::Refused(format!("error[{code}]: {error}")),
            _ => Stop::refused(error),
        }
    }
}

/// For writing the output. An error in reading names its file, so it does not come this way.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Stop::PipeClosed,
            _ => Stop::refused(format_args!("cannot write the output: {error}")),
        }
    }
}
