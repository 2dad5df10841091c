//! The rows of a page by their places in the windows whose cells they defer, so that a shift finds those that it reaches.

use std::collections::BTreeSet;

use tallyflow_operators::ops::window::{Shifts, WindowPlace};
use tallyflow_operators::value::{Key, KeyBuf, Row};

use crate::physical::Ranking;

pub(super) struct RankedRows {
    rankings: Vec<Ranking>,
    /// For each of those, every row's place in the window, and its position in the view.
    places: Vec<BTreeSet<(WindowPlace, Key)>>,
    keys: KeyBuf,
}

impl RankedRows {
    pub fn new(rankings: &[Ranking]) -> Self {
        RankedRows {
            rankings: rankings.to_vec(),
            places: vec![BTreeSet::new(); rankings.len()],
            keys: KeyBuf::default(),
        }
    }

    pub fn insert(&mut self, position: &Key, row: &Row) {
        for (ranking, places) in self.rankings.iter().zip(&mut self.places) {
            places.insert((ranking.place(row, &mut self.keys), position.clone()));
        }
    }

    pub fn remove(&mut self, position: &Key, row: &Row) {
        for (ranking, places) in self.rankings.iter().zip(&mut self.places) {
            places.remove(&(ranking.place(row, &mut self.keys), position.clone()));
        }
    }

    /// The positions of the rows that some shifts reach, with repeats, given the number of each one's ranking.
    pub fn reached_by(&self, shifts: &[(usize, Shifts)]) -> Vec<Key> {
        let mut reached = Vec::new();
        for (ranking, shifts) in shifts {
            let places = &self.places[*ranking];
            let Shifts::From(firsts) = shifts else {
                reached.extend(places.iter().map(|(_, position)| position.clone()));
                continue;
            };
            for first in firsts {
                let onwards = places.range((first.clone(), Key::default())..);
                let in_partition = onwards.take_while(|((partition, _), _)| *partition == first.0);
                reached.extend(in_partition.map(|(_, position)| position.clone()));
            }
        }
        reached
    }
}
