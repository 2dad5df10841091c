//! Why a view is suspended, and when it is worth building again.

use std::time::{Duration, Instant};

use tallyflow_operators::ops::operator::Site;

use crate::data::{Error, EvalError, Name};
use crate::physical::Plan;

/// The least time between two tries that have no better reason than that the rows have changed.
const LEAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Suspension {
    /// The view that took too much memory, which may be one under this.
    pub culprit: Name,
    pub error: EvalError,
    /// The room that was too little for it, and how many rows its datasets had then.
    room: usize,
    rows: usize,
    /// How long to leave it, and since when.
    wait: Duration,
    since: Instant,
    /// Whether any of its datasets has been written since.
    pub has_new_rows: bool,
}

impl Suspension {
    /// That of a view which passed a `limit` at a site. Until more is known, it is worth building again at once, since
    /// slices need less memory than one large tick.
    pub fn new(view: &Name, plan: &Plan, site: Site, limit: usize) -> Suspension {
        // What belongs to no stage holds the rows of the last.
        let last_stage = || plan.sites.iter().max_by_key(|site| site.stage);
        let site = plan.sites.get(site).filter(|site| site.stage > 0).or_else(last_stage);
        let error = Error::memory("its rows", limit);
        let error = site.expect("a plan has a site").error(error.code(), error.message());
        let since = Instant::now();
        Suspension {
            culprit: view.clone(),
            error,
            room: 0,
            rows: 0,
            wait: Duration::ZERO,
            since,
            has_new_rows: false,
        }
    }

    /// Notes that it did not fit in so much room, over so many rows, which took some time to find out.
    pub fn found_too_large(self, room: usize, rows: usize, time: Duration) -> Suspension {
        Suspension { room, rows, wait: (10 * time).max(LEAST_WAIT), ..self }
    }

    /// Notes that it is about to be tried again, in so much room.
    pub fn try_again(&mut self, room: usize) {
        self.room = room;
        self.has_new_rows = false;
    }

    /// Follows an earlier one of the same view, which was tried again. It waits twice as long, and for more room than
    /// that try had. If something else took much of that room meanwhile, it is worth another in time.
    pub fn after(&mut self, earlier: &Suspension) {
        if !self.is_untried() {
            self.has_new_rows = earlier.has_new_rows || self.room < earlier.room - earlier.room / 5;
            self.wait = self.wait.max(2 * earlier.wait);
            self.room = self.room.max(earlier.room);
        }
    }

    /// That of a view which reads this one, and can be built as soon as this has been.
    pub fn inherited(&self) -> Suspension {
        Suspension { room: 0, wait: Duration::ZERO, ..self.clone() }
    }

    /// Whether nothing shows that it would not fit if it were built in slices.
    pub fn is_untried(&self) -> bool {
        self.wait.is_zero()
    }

    /// Whether it might fit now, given the room, and the rows under it.
    pub fn might_fit(&self, room: usize, rows: usize) -> bool {
        let has_more_room = self.is_untried() || room > self.room.saturating_add(self.room / 4);
        let has_fewer_rows = self.has_new_rows && rows < self.rows - self.rows / 5;
        has_more_room || has_fewer_rows || self.next_try().is_some_and(|next| next <= Instant::now())
    }

    /// When it is to be tried again, if nothing more happens.
    pub fn next_try(&self) -> Option<Instant> {
        self.since.checked_add(self.wait).filter(|_| self.has_new_rows)
    }
}
