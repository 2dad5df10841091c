//! Fetches the entries of a list of hashes, each a few turns before it is needed.
//!
//! A search waits for a slot, then for an entry, and then for what that points to. So three fetches run ahead of the
//! work at three distances, and the waits overlap both one another and the work:
//!
//! ```text
//! hashes    done │ now ······ pointed to ······ entry ······ slot │ later
//! ```

use super::{Guess, Partitioned};
use crate::state::hash::KeyHash;

/// How many turns lie between one fetch and the next.
const DISTANCE: usize = 8;

/// Goes through some hashes in order. The table may change between turns.
pub(crate) struct Lookahead<'h> {
    hashes: &'h [KeyHash],
    /// The guess for each of the next hashes, by its position in the list, wrapped round.
    guesses: [Guess; 4 * DISTANCE],
    next: usize,
}

impl<'h> Lookahead<'h> {
    /// Starts on the first hashes. `fetch_more` fetches whatever an entry points to.
    #[inline]
    pub fn new<E>(hashes: &'h [KeyHash], table: &Partitioned<E>, fetch_more: impl Fn(&E)) -> Self {
        let mut lookahead = Lookahead { hashes, guesses: [Guess::default(); _], next: 0 };
        for hash in hashes.iter().take(3 * DISTANCE) {
            table.prefetch_slot(*hash);
        }
        for (guess, hash) in lookahead.guesses.iter_mut().zip(hashes).take(2 * DISTANCE) {
            *guess = table.guess_one(*hash);
        }
        let first = &lookahead.guesses[..hashes.len().min(DISTANCE)];
        first.iter().filter_map(|guess| table.peek(*guess)).for_each(fetch_more);
        lookahead
    }

    /// The next hash, and where its entry probably is.
    #[inline(always)]
    pub fn next<E>(&mut self, table: &Partitioned<E>, fetch_more: impl Fn(&E)) -> (KeyHash, Guess) {
        let at = self.next;
        self.next += 1;
        let wrapped = |at: usize| at % (4 * DISTANCE);
        if let Some(hash) = self.hashes.get(at + 3 * DISTANCE) {
            table.prefetch_slot(*hash);
        }
        if let Some(hash) = self.hashes.get(at + 2 * DISTANCE) {
            self.guesses[wrapped(at + 2 * DISTANCE)] = table.guess_one(*hash);
        }
        if let Some(entry) = table.peek(self.guesses[wrapped(at + DISTANCE)]) {
            fetch_more(entry);
        }
        (self.hashes[at], self.guesses[wrapped(at)])
    }
}
