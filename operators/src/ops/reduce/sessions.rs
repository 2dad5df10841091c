//! Aggregates a stream by groups that have the start of a session in their key, and gives each out once, as it ends.
//!
//! Its frontier is a session's gap behind the time of its rows, so a session has ended once that passes its latest row.
//! A session has several groups if their keys have other columns too.
//!
//! State: the accumulators of the open sessions.
//! Cost: O(log of those) for a row.

use serde::{Deserialize, Serialize};

use super::layout::AggregateLayout;
use super::{ReduceSpec, Tally};
use crate::ops::operator::{
    Context, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick,
};
use crate::ops::watermark_buffer::{Frontier, timed};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::state::persist::shard_by;
use crate::state::tree::Tree;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, SortKey, Timestamp};

/// Where a [`SessionAggregate`] finds a row's session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sessions {
    /// The position of the time in the input.
    pub time: usize,
    /// Which of the groups' keys tell one session from another.
    pub keys: Vec<usize>,
}

/// Its output ends with the time of the latest row in each group's session. Every row of a session must come to the same
/// worker.
pub struct SessionAggregate {
    layout: AggregateLayout,
    sessions: Sessions,
    groups: KeyMap<Tally>,
    /// The key of each session, with that of each of its groups.
    members: Tree<((Key, Key), ())>,
    /// The time of each session's latest row, and the sessions in order of those times.
    latest: KeyMap<i64>,
    by_latest: Tree<((i64, Key), ())>,
    frontier: Frontier,
    failures: Failures,
    packer: RowBuf,
    measure: Measure,
}

impl SessionAggregate {
    /// The operator for one worker.
    pub fn new(spec: ReduceSpec, sessions: Sessions, context: &Context) -> Self {
        SessionAggregate {
            layout: AggregateLayout::new(spec, context),
            sessions,
            groups: KeyMap::default(),
            members: Tree::default(),
            latest: KeyMap::default(),
            by_latest: Tree::default(),
            frontier: Frontier::default(),
            failures: context.failures.clone(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }

    /// Has `change` alter a group that has a row at a time. The group is added if it is not there.
    fn update<R>(
        &mut self,
        [session, key]: [Key; 2],
        time: i64,
        change: impl FnOnce(&mut Tally, &AggregateLayout, &mut RowBuf) -> R,
    ) -> R {
        let SessionAggregate { layout, groups, members, latest, by_latest, packer, .. } = self;
        let spot = latest.find_or_insert(KeyHash::of(&session), &session, || i64::MIN);
        latest.update(spot, |(_, latest)| {
            if time > *latest {
                by_latest.remove(&(*latest, session.clone()));
                by_latest.insert(((time, session.clone()), ()));
                *latest = time;
            }
        });
        let spot = groups.find_or_insert(KeyHash::of(&key), &key, || {
            members.insert(((session, key.clone()), ()));
            Tally(layout.no_accumulators(), layout.no_states())
        });
        groups.update(spot, |(_, tally)| change(tally, layout, packer))
    }

    /// The keys of a session and of a group, given each value of the second.
    fn keys_of<'a>(&self, value: impl Fn(usize) -> Datum<'a>, keys: &mut KeyBuf) -> [Key; 2] {
        let session = Key::new(keys.encode(self.sessions.keys.iter().copied().map(&value)));
        [session, Key::new(keys.encode((0..self.layout.spec.keys.len()).map(&value)))]
    }

    /// Takes a session out, and returns its groups.
    fn remove(&mut self, session: &Key) -> Vec<(Key, Tally)> {
        self.latest.remove_key(session);
        let start = self.members.rank(|(theirs, _)| theirs < session);
        let end = self.members.rank(|(theirs, _)| theirs <= session);
        let members = Vec::from_iter(self.members.range(start..end).map(|(member, ())| member.clone()));
        let mut groups = Vec::new();
        for member in members {
            self.members.remove(&member);
            let tally = self.groups.remove_key(&member.1).expect("each member is a group");
            groups.push((member.1, tally));
        }
        groups
    }

    /// Gives out a group whose session has ended.
    fn close(
        &mut self,
        keys: [Key; 2],
        latest: i64,
        Tally(accumulators, mut states): Tally,
        out: &mut Vec<Edit>,
    ) {
        let (row, failure) = self.layout.finish(&accumulators, &mut states, &mut self.packer);
        if let Some(failure) = failure {
            // Another definition may yet give it out.
            if self.failures.halts_at(failure.site) {
                self.update(keys, latest, |held, _, _| *held = Tally(accumulators, states));
            }
            self.failures.record(failure.site, failure.row, failure.fault, 1);
        }
        if let Some(row) = row {
            self.packer.push_row(&row, self.layout.spec.keys.len() + self.layout.spec.aggregates.len());
            out.push(Edit::add(self.packer.pack(Timestamp::from_micros(latest).map(Datum::Timestamp))));
        }
    }

    /// The latest time of a saved group's session, and the group as any Reduce saves one.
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
        let mut encoder = KeyBuf::default();
        for (time, row) in timed(edits, self.sessions.time) {
            let mut values = Datums::new();
            row.unpack_into(self.layout.width(), &mut values);
            let keys = self.keys_of(|at| values[self.layout.spec.keys[at]], &mut encoder);
            self.update(keys, time, |Tally(accumulators, states), layout, packer| {
                layout.fold(&values, 1, (accumulators, states), packer);
            });
            self.measure.folds += 1;
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Frontier { since, until } = self.frontier;
        for ((latest, session), ()) in self.by_latest.take_while(|((latest, _), ())| *latest < until) {
            let groups = self.remove(&session);
            // An earlier one was given out before the dataflow was built.
            if latest >= since {
                for (key, tally) in groups {
                    self.close([session.clone(), key], latest, tally, out);
                }
            }
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let sizes = [
            self.groups.heap_size(),
            self.members.heap_size(),
            self.latest.heap_size(),
            self.by_latest.heap_size(),
        ];
        let bytes = sizes.iter().sum::<usize>() as u64;
        sites[self.layout.spec.site] += Measure { groups: self.groups.len() as u64, bytes, ..self.measure };
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.layout.spec.site, self.groups.len()))
    }
}

/// Its list is the groups, each after the time of its session's latest row.
impl Persist for SessionAggregate {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let [mut packed, mut packer] = [RowBuf::default(), RowBuf::default()];
        let mut groups = Vec::new();
        for ((session, key), ()) in self.members.iter() {
            let latest =
                &self.latest[self.latest.find_key(KeyHash::of(session), session).expect("it is open")].1;
            let Tally(accumulators, states) =
                &self.groups[self.groups.find_key(KeyHash::of(key), key).expect("it is open")].1;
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
            let key = accumulators.key().expect("the group has rows");
            let keys = self.keys_of(|at| key.get(at), &mut KeyBuf::default());
            self.update(keys, latest, |tally, layout, _| {
                tally.0 = accumulators;
                layout.load_states(&group, &mut tally.1)
            })?;
        }
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        let accumulators = self.layout.saved_accumulators(&Self::unpack(row).1);
        let session = Vec::from_iter(self.sessions.keys.iter().copied().map(SortKey::ascending));
        Some(shard_by(accumulators.key()?, &session, keys))
    }
}
