//! Saves a group as one row: a list of its packed accumulators, and then a list for each of its other states.
//!
//! Over a stream this is the only copy, and so it is part of the stored format.

use super::Reduce;
use super::group::{Accumulators, AggregateState};
use super::layout::AggregateLayout;
use super::spec::Phase;
use crate::ops::operator::{Cursor, Edit, Operator, Persist, Piece, Place, Refusal, Section};
use crate::state::hash::{KeyHash, shard_of};
use crate::state::partitioned::Guess;
use crate::value::{Datum, Datums, Key, KeyBuf, Packed, Row, RowBuf};

impl AggregateLayout {
    /// A group as it is saved.
    pub fn save(
        &self,
        accumulators: Packed<'_>,
        states: &[AggregateState],
        packer: &mut RowBuf,
    ) -> Result<Row, Refusal> {
        packer.push(Datum::List(accumulators));
        for (at, state) in states.iter().enumerate() {
            let list = packer.start_list();
            match state {
                AggregateState::Best(best) => best.save(packer),
                AggregateState::Multiset(values) => values.save(packer),
                AggregateState::Sequence(values) => values.save(packer),
                AggregateState::Column(column) => column.save(packer)?,
                AggregateState::Accumulator(state) => state.save(self.code_of(at), packer)?,
            }
            packer.end_list(list);
        }
        Ok(packer.finish())
    }

    pub fn saved_accumulators(&self, saved: &Row) -> Accumulators {
        let mut accumulators = self.no_accumulators();
        accumulators.unpack(saved.datums().next_list());
        accumulators
    }

    /// Gives the states of a group that has no rows those of a saved one.
    pub fn load_states(&self, saved: &Row, states: &mut [AggregateState]) -> Result<(), Refusal> {
        let mut lists = saved.datums();
        lists.next();
        for (at, state) in states.iter_mut().enumerate() {
            let values = lists.next_list();
            match state {
                AggregateState::Best(best) => best.load(values),
                AggregateState::Multiset(multiset) => multiset.load(values),
                AggregateState::Sequence(sequence) => sequence.load(values),
                AggregateState::Column(column) => column.load(values),
                AggregateState::Accumulator(state) => state.load(self.code_of(at), values)?,
            }
        }
        Ok(())
    }

    /// The key of a row that starts with a group's, or of none.
    pub fn key_of(&self, row: Option<&Row>, keys: &mut KeyBuf) -> Key {
        let mut values = row.map_or(Packed::new(&[]), Row::datums);
        Key::new(keys.encode(self.spec.keys.iter().map(|_| values.next_or_null())))
    }

    /// The number that picks the worker of a group.
    pub fn shard_of(&self, key: &Key) -> u64 {
        if self.spec.keys.is_empty() { 0 } else { shard_of(key.as_bytes()) }
    }

    /// The positions of what is saved of an input row: its key, each aggregate's input, and then its order.
    fn saved_columns(&self) -> impl Iterator<Item = usize> {
        let spec = &self.spec;
        let partials = if let Phase::Second(partials) = spec.phase { Some(partials) } else { None };
        let aggregates = spec.aggregates.iter().filter(move |_| partials.is_none());
        let inputs = aggregates.filter_map(|aggregate| aggregate.column).chain(partials);
        spec.keys.iter().copied().chain(inputs).chain(spec.order.iter().map(|key| key.column))
    }
}

impl Reduce {
    fn load_group(&mut self, saved: &Row) -> Result<(), Refusal> {
        let accumulators = self.layout.saved_accumulators(saved);
        let key = self.layout.key_of(accumulators.key(), &mut self.keys);
        let mut outcome = Ok(());
        self.cache.update(KeyHash::of(&key), &key, Guess::default(), &self.layout, |group| {
            group.accumulators = accumulators;
            outcome = self.layout.load_states(saved, &mut group.rest.states);
        });
        outcome
    }

    /// A saved input row, with its values back in their positions.
    fn restored_input(&mut self, saved: Option<Row>) -> Option<Row> {
        let saved = saved?;
        let mut values = Datums::from_elem(Datum::Null, self.width);
        for (position, value) in self.layout.saved_columns().zip(saved.datums()) {
            values[position] = value;
        }
        Some(self.packer.pack(values))
    }
}

/// Its body is its groups, and its changes are the rows and the partials that have been folded into those since.
impl Persist for Reduce {
    fn body_len(&self) -> Option<usize> {
        Some(self.cache.groups())
    }

    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        let mut packer = RowBuf::default();
        let mut outcome = Ok(());
        self.cache.scan_state(cursor, limit, |accumulators, states| {
            match self.layout.save(accumulators, states, &mut packer) {
                Ok(row) => visit(row),
                Err(refusal) => outcome = Err(refusal),
            }
        });
        outcome
    }

    fn place_of_change(&self, port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        let hash = if port == 0 {
            let mut reader = row.reader();
            KeyHash::of_bytes(keys.encode(self.layout.spec.keys.iter().map(|at| reader.get(*at))))
        } else {
            KeyHash::of(&self.layout.key_of(Some(row), keys))
        };
        Some(Place::of_hash(hash))
    }

    fn saved_change(&self, port: usize, row: &Row) -> Row {
        let mut reader = row.reader();
        if port == 0 { Row::pack(self.layout.saved_columns().map(|at| reader.get(at))) } else { row.clone() }
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        let measure = self.measure;
        match piece.section {
            Section::Changes(0) => {
                for edit in &mut piece.edits {
                    *edit = Edit {
                        old: self.restored_input(edit.old.take()),
                        new: self.restored_input(edit.new.take()),
                    };
                }
                self.absorb(0, &mut piece.edits, &mut Vec::new());
            }
            Section::Changes(_) => self.absorb_partials(&piece.edits),
            _ => piece.into_rows().try_for_each(|group| self.load_group(&group))?,
        }
        self.settle(0, &mut Vec::new());
        self.measure = measure;
        Ok(())
    }

    fn shard_of_saved(&self, section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        let key = match section {
            Section::Changes(_) => self.layout.key_of(Some(row), keys),
            _ => self.layout.key_of(self.layout.saved_accumulators(row).key(), keys),
        };
        Some(self.layout.shard_of(&key))
    }
}
