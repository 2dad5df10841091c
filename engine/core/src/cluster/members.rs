//! The processes that make up a cluster.

use std::time::Duration;

use crate::data::{Code, Error, Result};
use crate::front::language::{Language, Sheets};

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// Of each process in turn. There are none if the engine is alone.
    pub addresses: Vec<String>,
    /// How long a process waits for the others at the start.
    pub timeout: Duration,
}

impl Cluster {
    pub(super) fn validate(&self, process: usize, language: &Language) -> Result<()> {
        let addresses = &self.addresses;
        let count = addresses.len();
        let lacks_port = |address: &&String| {
            let Some((host, port)) = address.rsplit_once(':') else { return true };
            host.is_empty() || !matches!(port.parse::<u16>(), Ok(1..))
        };
        let message = if count < 2 {
            "a cluster needs the address of each of its processes, and at least two".into()
        } else if process >= count {
            format!("there is no process {process} in a cluster of {count}; they count from 0")
        } else if let Some(address) = addresses.iter().find(lacks_port) {
            format!("`{address}` is not a host and a port, such as 10.0.0.1:7172")
        } else if let Some(at) = (0..count).find(|at| addresses[..*at].contains(&addresses[*at])) {
            format!("two processes of the cluster have the address {}", addresses[at])
        } else if matches!(language.sheets, Sheets::Hosted(_)) {
            "a cluster cannot have a `compiler`, since the code that it makes cannot go to another process"
                .into()
        } else {
            return Ok(());
        };
        Err(Error::new(Code::InvalidParameter, message))
    }

    /// Names a process in a message.
    pub(super) fn describe(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}
