//! Aggregates a stream by groups that have the start of a session in their key, and gives each out once, as it ends.
//!
//! Its frontier is a session's gap behind the time of its rows, so a group has ended once that passes its latest row.
//!
//! State: the accumulators of the open sessions.
//! Cost: O(log of those) for a row.

use super::layout::AggregateLayout;
use super::{ReduceSpec, Tally};
use crate::ops::operator::{
    Context, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick,
};
use crate::ops::watermark_buffer::{Frontier, timed};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::state::tree::Tree;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, Timestamp};

/// Its output ends with the time of each group's latest row. Every row of a group must come to the same worker.
pub struct SessionAggregate {
    layout: AggregateLayout,
    /// The position of the time in the input.
    column: usize,
    /// Each group, with the time of its latest row.
    groups: KeyMap<(i64, Tally)>,
    /// Their keys, in order of those times.
    by_latest: Tree<((i64, Key), ())>,
    frontier: Frontier,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

impl SessionAggregate {
    /// The operator for one worker, given the position of the time.
    pub fn new(spec: ReduceSpec, column: usize, context: &Context) -> Self {
        SessionAggregate {
            layout: AggregateLayout::new(spec, context),
            column,
            groups: KeyMap::default(),
            by_latest: Tree::default(),
            frontier: Frontier::default(),
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }

    /// Has `change` alter a group that has a row at a time. The group is added if it is not there.
    fn update<R>(
        &mut self,
        key: Key,
        time: i64,
        change: impl FnOnce(&mut Tally, &AggregateLayout, &mut RowBuf) -> R,
    ) -> R {
        let SessionAggregate { layout, groups, by_latest, packer, .. } = self;
        let empty = || (i64::MIN, Tally(layout.no_accumulators(), layout.no_states()));
        let spot = groups.find_or_insert(KeyHash::of(&key), &key, empty);
        groups.update(spot, |(_, (latest, tally))| {
            if time > *latest {
                by_latest.remove(&(*latest, key.clone()));
                by_latest.insert(((time, key), ()));
                *latest = time;
            }
            change(tally, layout, packer)
        })
    }

    /// The time of a saved group's latest row, and the group as any Reduce saves one.
    fn unpack(saved: &Row) -> (i64, Row) {
        let mut values = saved.datums();
        (values.next_int(), Row::pack(values))
    }
}

impl Operator for SessionAggregate {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port > 0 {
            return self.frontier.follow(edits);
        }
        for (time, row) in timed(edits, self.column) {
            let mut values = Datums::new();
            row.unpack_into(self.layout.width(), &mut values);
            let key = Key::new(self.keys.encode(self.layout.spec.keys.iter().map(|at| values[*at])));
            self.update(key, time, |Tally(accumulators, states), layout, packer| {
                layout.fold(&values, 1, (accumulators, states), packer);
            });
            self.measure.folds += 1;
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Frontier { since, until } = self.frontier;
        let width = self.layout.spec.keys.len() + self.layout.spec.aggregates.len();
        for ((latest, key), ()) in self.by_latest.take_while(|((latest, _), ())| *latest < until) {
            let (_, Tally(accumulators, mut states)) =
                self.groups.remove_key(&key).expect("each key has a group");
            // Such a group was given out before the dataflow was built.
            if latest < since {
                continue;
            }
            let (row, failure) = self.layout.finish(&accumulators, &mut states, &mut self.packer);
            if let Some(failure) = failure {
                // Another definition may yet give it out.
                if self.failures.halts_at(failure.site) {
                    self.update(key, latest, |held, _, _| *held = Tally(accumulators, states));
                }
                self.failures.record(failure.site, failure.row, failure.fault, 1);
            }
            if let Some(row) = row {
                self.packer.push_row(&row, width);
                out.push(Edit::add(self.packer.pack(Timestamp::from_micros(latest).map(Datum::Timestamp))));
            }
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let bytes = (self.groups.heap_size() + self.by_latest.heap_size()) as u64;
        sites[self.layout.spec.site] += Measure { groups: self.groups.len() as u64, bytes, ..self.measure };
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.layout.spec.site, self.groups.len()))
    }
}

/// Its list is the groups, each after the time of its latest row.
impl Persist for SessionAggregate {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let [mut packed, mut packer] = [RowBuf::default(), RowBuf::default()];
        let mut groups = Vec::new();
        for (_, (latest, Tally(accumulators, states))) in self.groups.iter() {
            packed.truncate(0);
            accumulators.pack(&mut packed);
            let group = self.layout.save(packed.values(), states, &mut packer)?;
            groups.push(packer.pack([Datum::Int(*latest)].into_iter().chain(group.datums())));
        }
        Ok(vec![groups])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        for saved in piece.into_rows() {
            let (latest, group) = Self::unpack(&saved);
            let accumulators = self.layout.saved_accumulators(&group);
            let key = self.layout.key_of(accumulators.key(), &mut self.keys);
            self.update(key, latest, |tally, layout, _| {
                tally.0 = accumulators;
                layout.load_states(&group, &mut tally.1)
            })?;
        }
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        let accumulators = self.layout.saved_accumulators(&Self::unpack(row).1);
        Some(self.layout.shard_of(&self.layout.key_of(accumulators.key(), keys)))
    }
}
