//! The engine's figures as it last gave them, so that a scrape need not wait while it is busy.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tallyflow::{Counters, Engine, Listing};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// An engine that has been at one job for this long is not waited for, and no engine is for longer than the second.
const BUSY: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_millis(250);

pub struct Figures {
    pub counters: Counters,
    pub listing: Listing,
    pub taken: Instant,
}

pub struct LatestFigures {
    latest: Arc<Mutex<Option<Arc<Figures>>>>,
    /// Its one permit is held while the engine is being asked.
    asking: Arc<Semaphore>,
}

impl Default for LatestFigures {
    fn default() -> Self {
        LatestFigures { latest: Arc::default(), asking: Arc::new(Semaphore::new(1)) }
    }
}

impl LatestFigures {
    /// New figures if the engine gives them at once, and otherwise the last that it gave.
    pub async fn get(&self, engine: &Engine) -> Option<Arc<Figures>> {
        self.ask(engine);
        let start = Instant::now();
        while engine.health().busy_for < BUSY && start.elapsed() < PATIENCE {
            if timeout(BUSY / 4, self.asking.acquire()).await.is_ok() {
                break;
            }
        }
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Asks the engine on another thread, unless it is being asked already.
    pub fn ask(&self, engine: &Engine) {
        let Ok(permit) = Arc::clone(&self.asking).try_acquire_owned() else { return };
        let (engine, latest) = (engine.clone(), Arc::clone(&self.latest));
        tokio::task::spawn_blocking(move || {
            if let (Ok(counters), Ok(listing)) = (engine.counters(), engine.list()) {
                let figures = Figures { counters, listing, taken: Instant::now() };
                *latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(figures));
            }
            drop(permit);
        });
    }
}
