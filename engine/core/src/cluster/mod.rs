//! Joins processes into one team of workers, over timely's own TCP transport.
//!
//! Every process has the same number of workers, and the first worker of process 0 is the coordinator.
//! There is no failover: a process that loses any other closes all its connections, and so all stop.

mod handshake;
mod link;

use std::any::Any;
use std::time::Duration;

use tallyflow_operators::operator::Settings;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, AllocatorBuilder, Hooks, WorkerGuards};

use self::link::Link;
use crate::extend::{Language, Sheets};
use crate::worker::{Halt, Team};
use crate::{Code, Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// Of each process in turn. There are none if the engine is alone.
    pub addresses: Vec<String>,
    /// How long a process waits for the others at the start.
    pub timeout: Duration,
}

/// The workers of one process, ready to start.
pub(crate) struct Crew {
    allocators: Vec<AllocatorBuilder>,
    /// The threads that carry their messages to other processes.
    network: Box<dyn Any + Send>,
    settings: Settings,
    /// If plans come to them as bytes, which have only the names of its code.
    language: Option<Language>,
    pub halt: Halt,
}

impl Cluster {
    /// Connects this process to the others, if there are any. Those take their `workers` and `settings` from process 0.
    pub fn crew(
        &self,
        process: usize,
        workers: usize,
        settings: Settings,
        language: &Language,
    ) -> Result<Crew> {
        let (halt, mut hooks) = (Halt::default(), Hooks::default());
        if process == 0 && self.addresses.is_empty() {
            let allocators = match workers {
                1 => timely::CommunicationConfig::Thread,
                _ => timely::CommunicationConfig::Process(workers),
            };
            let (allocators, network) = allocators.try_build().map_err(cannot_start)?;
            return Ok(Crew { allocators, network, settings, language: None, halt });
        }
        self.validate(process, language)?;
        let spill_dir = settings.spill_dir.clone();
        let (sockets, (workers, settings)) =
            handshake::meet(self, process, (workers, settings), language.registered())?;
        // Otherwise the buffers of the largest burst would be kept for good.
        hooks.refill.limit = Some(1);
        let (allocators, network) = initialize_networking_from_sockets(
            ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None),
            Link::all(sockets, self, &halt),
            process,
            workers,
            hooks,
        )
        .map_err(cannot_start)?;
        let allocators = allocators.into_iter().map(AllocatorBuilder::Tcp).collect();
        Ok(Crew {
            allocators,
            network: Box::new(network),
            settings: Settings { spill_dir, ..settings },
            language: Some(language.clone()),
            halt,
        })
    }

    fn validate(&self, process: usize, language: &Language) -> Result<()> {
        let (addresses, count) = (&self.addresses, self.addresses.len());
        let lacks_port = |address: &&String| {
            !address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0))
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
    fn describe(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}

impl Crew {
    /// Starts a thread for each worker. However one ends, the others are halted.
    pub fn start(self, work: impl Fn(Team) + Send + Sync + 'static) -> Result<WorkerGuards<()>> {
        let Crew { allocators, network, settings, language, halt } = self;
        let work = move |allocator: Allocator| {
            language.iter().for_each(Language::provide);
            halt.guard(|| work(Team::join(allocator, settings.clone(), halt.clone())))
        };
        timely::communication::initialize_from(allocators, network, work).map_err(cannot_start)
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Stopped, format!("cannot start a worker: {cause}"))
}
