//! Joins processes into one set of workers, over timely's own TCP transport.
//!
//! Every process has the same number of workers, and the first worker of process 0 is the coordinator.
//! There is no failover: a process that loses any other closes all its connections, and so all stop.

mod handshake;
mod heartbeat;
mod link;
mod members;

use std::any::Any;

use tallyflow_operators::ops::operator::Settings;
use tallyflow_operators::state::ledger::Ledger;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, AllocatorBuilder, Hooks, WorkerGuards};

use self::link::Link;
pub(crate) use self::members::Cluster;
use crate::data::{Code, Error, Result};
use crate::front::language::Language;
use crate::worker::{Halt, Workers};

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
        let halt = Halt::default();
        if process == 0 && self.addresses.is_empty() {
            let allocators = match workers {
                1 => timely::CommunicationConfig::Thread,
                _ => timely::CommunicationConfig::Process(workers),
            };
            let (allocators, network) = allocators.try_build().map_err(cannot_start)?;
            return Ok(Crew { allocators, network, settings, language: None, halt });
        }
        self.validate(process, language)?;
        // This is the one setting that each process keeps for itself.
        let spill_dir = settings.spill_dir.clone();
        let (sockets, (workers, settings)) =
            handshake::meet(self, process, (workers, settings), language.registered())?;
        let mut hooks = Hooks::default();
        // Otherwise the buffers of the largest burst would be kept for good.
        hooks.refill.limit = Some(1);
        let (allocators, network) = initialize_networking_from_sockets(
            ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None),
            Link::all(sockets, self, &halt).map_err(cannot_start)?,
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
}

impl Crew {
    /// Starts a thread for each worker. However one ends, the others are halted.
    pub fn start(self, work: impl Fn(Workers) + Send + Sync + 'static) -> Result<WorkerGuards<()>> {
        let Crew { allocators, network, settings, language, halt } = self;
        let ledger = Ledger::new(settings.memory_bytes);
        let work = move |allocator: Allocator| {
            if let Some(language) = &language {
                language.provide();
            }
            halt.guard(|| work(Workers::join(allocator, settings.clone(), ledger.clone(), halt.clone())))
        };
        timely::communication::initialize_from(allocators, network, work).map_err(cannot_start)
    }
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Stopped, format!("cannot start a worker: {cause}"))
}
