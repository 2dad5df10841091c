//! Matches the rows of two inputs that have equal keys: every mode of `join`, and `lookup`. Where a key has at most one
//! right row, a [`LookupJoin`] does the same for less.
//!
//! State: none. It reads each side from an operator that has those rows by key, and that other views may share.
//! Cost: O(1) for a change, plus the rows that it gives out, plus those of its key that the filter passes over.
//!
//! A few rows can make more pairs than fit in memory. So the pairs of a key that would take the output past
//! the limit on a stage's rows are only counted. That fails the view, and they are given out once they fit.

mod arrival;
mod as_of;
mod band;
mod buffers;
mod key_delta;
mod lookup;
mod recall;
mod residual;
mod spec;
mod stream;
mod within;

use std::collections::HashMap;

use foldhash::fast::RandomState;

pub use arrival::ArrivalLookup;
pub use band::{Band, BandTest};
pub use lookup::LookupJoin;
pub use recall::{ChangedPartners, Fetch, Rejoin};
pub use spec::{AsOf, JoinSpec, Matched, Residual, Side};
pub use stream::StreamAsOfJoin;
pub use within::{StreamJoin, Within};

use self::buffers::Buffers;
use self::key_delta::{KeyDelta, KeyRows};
use self::residual::ResidualDelta;
use self::spec::{LEFT, RIGHT};
use crate::ops::circuit::SharedOperator;
use crate::ops::operator::{
    Context, Edit, Failures, Keyed, Measure, Operator, Persist, Piece, Refusal, STRIDE, Section, Site, Tick,
};
use crate::ops::pair::pair_up;
use crate::state::edit::growth;
use crate::state::valve::Mask;
use crate::value::{Datum, Key, Row, RowBuf, allowance};

/// Joins two keyed inputs, and gives out the rows that changed. Every row of a key must come to the same worker.
pub struct Join {
    spec: JoinSpec,
    sources: [SharedOperator; 2],
    masks: [Mask; 2],
    /// The open tick's changes, each with its key and its side.
    waiting: Vec<(Key, usize, Edit)>,
    failures: Failures,
    buffers: Buffers,
    /// How many rows its output has.
    len: usize,
    /// The most rows that its output may have.
    limit: usize,
    /// The keys whose pairs are only counted and not given out, each with that count.
    withheld: HashMap<Key, usize, RandomState>,
    rows_out: u64,
    pairs_tested: u64,
}

impl Join {
    /// The operator for one worker, given the operators that have each side's rows by key.
    pub fn new(spec: JoinSpec, sources: [SharedOperator; 2], masks: [Mask; 2], context: &Context) -> Self {
        Join {
            spec,
            sources,
            masks,
            waiting: Vec::new(),
            failures: context.failures.clone(),
            buffers: Buffers::new(context),
            len: 0,
            limit: context.settings.stage_rows,
            withheld: HashMap::default(),
            rows_out: 0,
            pairs_tested: 0,
        }
    }

    /// How many rows it would have after these edits, with the pairs that are withheld.
    fn rows_with(&self, edits: &[Edit]) -> usize {
        let given_out = self.len.strict_add_signed(growth(edits));
        self.withheld.values().fold(given_out, |rows, pairs| rows.saturating_add(*pairs))
    }

    /// The row, if its side's filter admits it. Each is checked as it comes and goes, whether or not it has a match.
    fn admitted(&mut self, side: usize, row: Option<Row>, diff: i64) -> Option<Row> {
        let row = row?;
        match self.spec.sides[side].admits(&row, &mut self.buffers) {
            Ok(true) => Some(row),
            Ok(false) => None,
            Err(fault) => {
                self.failures.record(self.spec.site, row, fault, diff);
                None
            }
        }
    }
}

impl Operator for Join {
    fn absorb(&mut self, side: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            let old = self.admitted(side, edit.old, -1);
            let new = self.admitted(side, edit.new, 1);
            let halves = Edit { old, new }.by_key(&self.spec.sides[side].keys, &mut self.buffers.keys);
            self.waiting.extend(halves.map(|(key, edit)| (key, side, edit)));
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        // A key's changes stay in the order in which they came, which is often that of a band.
        waiting.sort_by(|left, right| left.0.cmp(&right.0));
        let operators = self.sources.each_ref().map(|source| source.borrow());
        let sources =
            operators.each_ref().map(|source| source.keyed().expect("a join reads operators that are keyed"));
        // How many of the changes have been joined, and how many have had their partners brought into the cache.
        let mut joined = 0;
        let mut warmed = 0;
        for changes in waiting.chunk_by(|left, right| left.0 == right.0) {
            if joined >= warmed {
                warmed = waiting.len().min(joined + STRIDE);
                warm_partners(sources, &waiting[joined..warmed]);
            }
            joined += changes.len();
            if allowance::is_spent() {
                return;
            }
            let (key, side, edit) = &changes[0];
            let is_null = edit.sides().any(|(row, _)| row.has_null(&self.spec.sides[*side].keys));
            let edits = |side| changes.iter().filter(move |change| change.1 == side).map(|(.., edit)| edit);
            if let Matched::AsOf(as_of) = &self.spec.matched {
                let indexes =
                    operators.each_ref().map(|source| source.as_index().expect("`asOf` reads indexes"));
                let key = (!is_null).then_some(key);
                let sides = (indexes, &self.masks[LEFT]);
                as_of.join_key(&self.spec, key, sides, [LEFT, RIGHT].map(edits), &mut self.buffers, out);
                continue;
            }
            let inputs = [LEFT, RIGHT].map(|side| {
                KeyRows::new(
                    &self.spec,
                    side,
                    key,
                    (sources[side], &self.masks[side]),
                    edits(side),
                    &mut self.buffers,
                )
            });
            if let Some(residual) = &self.spec.residual {
                let delta = ResidualDelta::new(&self.spec, residual, &inputs, is_null);
                delta.give_out(&self.failures, &mut self.buffers, out);
                self.pairs_tested += delta.tested.get();
                continue;
            }
            let room = self.limit.saturating_sub(self.len + out.len());
            let mut delta = KeyDelta { spec: &self.spec, inputs: &inputs, buffers: &mut self.buffers, out };
            delta.singles(is_null);
            if self.spec.matched != Matched::Pairs || is_null {
                continue;
            }
            if let Some(pairs) = self.withheld.get_mut(key) {
                *pairs = delta.count_pairs();
                continue;
            }
            // Counting takes a pass over the key's rows, so a cheap bound is tried first.
            if delta.most_new_pairs() > room {
                let pairs = delta.count_pairs();
                if pairs > room {
                    // The pairs that the key had are taken back, and from now on are only counted.
                    delta.all_pairs(false);
                    self.withheld.insert(key.clone(), pairs);
                    continue;
                }
            }
            delta.pairs();
        }
        // The withheld pairs are given out once they all fit.
        if !self.withheld.is_empty() && self.rows_with(out) <= self.limit {
            for key in std::mem::take(&mut self.withheld).keys() {
                let inputs = [LEFT, RIGHT].map(|side| {
                    KeyRows::new(
                        &self.spec,
                        side,
                        key,
                        (sources[side], &self.masks[side]),
                        [].into_iter(),
                        &mut self.buffers,
                    )
                });
                KeyDelta { spec: &self.spec, inputs: &inputs, buffers: &mut self.buffers, out }
                    .all_pairs(true);
            }
        }
        pair_up(out, &self.spec.identity, &mut self.buffers.keys);
        self.len = self.len.strict_add_signed(growth(out));
        self.rows_out += out.len() as u64;
    }

    fn bytes_to_settle(&self) -> usize {
        3 * size_of::<Edit>()
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
        sites[self.spec.site].touched += self.pairs_tested;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    /// It stores none of its output, but whatever comes after it may.
    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.rows_with(&[])))
    }
}

/// Its lists have the number of its rows, and each key whose pairs are withheld with the number of those.
impl Persist for Join {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let mut packer = RowBuf::default();
        let mut withheld = Vec::new();
        for (key, pairs) in &self.withheld {
            packer.push_key(key);
            withheld.push(packer.pack([Datum::Int(*pairs as i64)]));
        }
        Ok(vec![vec![Row::pack([Datum::Int(self.len as i64)])], withheld])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        let section = piece.section;
        for row in piece.into_rows() {
            let mut values = row.datums();
            if section == Section::List(0) {
                self.len = values.next_int() as usize;
            } else {
                self.withheld.insert(values.next_key(), values.next_int() as usize);
            }
        }
        Ok(())
    }
}

/// Brings the rows that some changes are about to meet into the processor's cache.
fn warm_partners(sources: [&dyn Keyed; 2], changes: &[(Key, usize, Edit)]) {
    for (side, source) in sources.iter().enumerate() {
        source.warm_keys(changes.iter().filter(|change| change.1 != side).map(|(key, ..)| key));
    }
}
