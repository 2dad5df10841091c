//! Gives the rows that follow from some first ones in any number of rounds: SQL's `with recursive`.
//!
//! Our own operators know only one open tick, so the rounds run on differential's iteration, in a dataflow that this
//! operator owns and drives. It therefore outlives any dataflow that the operator is wired into. All its rows must come to
//! one worker.
//!
//! State: its rows and its joins' right sides, each a few times over.
//! Cost: the rows that a change adds or removes in each round, and those that it moves to another round.

mod island;
mod spec;

use std::collections::HashMap;

use differential_dataflow::consolidation::consolidate;
use foldhash::fast::RandomState;
use smallvec::SmallVec;
pub use spec::{Action, JoinStage, RecursionSpec, Stage};

use self::island::{ARRANGED_ROW, Island};
use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Settings, Site, Tick, is_sparse};
use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, Key, KeyBuf, Row, RowBuf, allowance};

/// The forms that equal rows have, such as `1` and `1.0`, in order, each with how many have it.
type Forms = SmallVec<[(Row, isize); 1]>;

/// Gives out each row with its number among those that equal it, and then its values.
///
/// While it is past a limit, its view is failed, and it holds its changes back.
pub struct Recursion {
    spec: RecursionSpec,
    settings: Settings,
    failures: Failures,
    /// Only a worker that is given rows has one.
    island: Option<Island>,
    given: HashMap<Key, Forms, RandomState>,
    held_back: Vec<(Row, isize)>,
    /// How many rows there are, given or not, and the bytes that the distinct ones that are given hold outside themselves.
    rows: isize,
    long_bytes: usize,
    is_too_deep: bool,
    rows_out: u64,
}

impl Recursion {
    /// The operator for one worker.
    pub fn new(spec: RecursionSpec, context: &Context) -> Self {
        Recursion {
            spec,
            settings: context.settings.clone(),
            failures: context.failures.clone(),
            island: None,
            given: HashMap::default(),
            held_back: Vec::new(),
            rows: 0,
            long_bytes: 0,
            is_too_deep: false,
            rows_out: 0,
        }
    }

    fn note_depth(&mut self, is_too_deep: bool) {
        if is_too_deep != self.is_too_deep {
            let most = self.settings.recursion_depth;
            let message =
                format!("the recursion has not ended within the limit `recursion_depth`, which is {most}");
            let diff = if is_too_deep { 1 } else { -1 };
            self.failures.record(self.spec.site, Row::default(), Fault::new(Cause::Limit, message), diff);
            self.is_too_deep = is_too_deep;
        }
    }

    fn give_out(&mut self, out: &mut Vec<Edit>) {
        let mut keys = KeyBuf::default();
        let changes = std::mem::take(&mut self.held_back).into_iter();
        let mut changes =
            Vec::from_iter(changes.map(|(row, diff)| (Key::new(keys.encode(row.datums())), row, diff)));
        changes.sort_unstable();
        for equal in changes.chunk_by(|left, right| left.0 == right.0) {
            let key = &equal[0].0;
            let old = self.given.remove(key).unwrap_or_default();
            let changed = equal.iter().map(|(_, row, diff)| (row.clone(), *diff));
            let mut new = Vec::from_iter(old.iter().cloned().chain(changed));
            consolidate(&mut new);
            renumber(&old, &new, out);
            self.long_bytes = self.long_bytes + long_bytes(key, &new) - long_bytes(key, &old);
            if !new.is_empty() {
                self.given.insert(key.clone(), Forms::from_iter(new));
            }
        }
        if is_sparse(self.given.len(), self.given.capacity()) {
            self.given.shrink_to_fit();
        }
    }
}

fn long_bytes(key: &Key, forms: &[(Row, isize)]) -> usize {
    forms.iter().map(|(row, _)| key.heap_size() + row.heap_size()).sum()
}

/// Gives out the edits that turn some equal rows, as they are numbered, into others.
fn renumber(old: &[(Row, isize)], new: &[(Row, isize)], out: &mut Vec<Edit>) {
    let [old_count, new_count] = [old, new].map(|forms| forms.iter().map(|(_, count)| count).sum::<isize>());
    let kept = match (old, new) {
        ([(was, _)], [(is, _)]) if was == is => old_count.min(new_count),
        _ => 0,
    };
    let mut packer = RowBuf::default();
    let mut numbered = |forms: &[(Row, isize)], number: isize| {
        let mut before = 0;
        let (form, _) = forms.iter().find(|(_, count)| {
            before += count;
            number < before
        })?;
        packer.push(Datum::Int(number as i64));
        packer.extend(form.datums());
        Some(packer.finish())
    };
    for number in (kept..old_count.max(new_count)).take_while(|_| allowance::take(Edit::IN_A_LIST)) {
        out.extend(Edit::between(numbered(old, number), numbered(new, number)));
    }
}

impl Operator for Recursion {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let island = self.island.get_or_insert_with(|| Island::new(&self.spec, &self.settings));
        for edit in edits.drain(..) {
            for (row, diff) in edit.sides() {
                island.inputs[port].update(row.clone(), diff as isize);
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Some(island) = &mut self.island else { return };
        island.run();
        if allowance::is_spent() {
            return;
        }
        let mut failures = island.gives.failures.take();
        consolidate(&mut failures);
        for ((site, row, fault), diff) in failures {
            self.failures.record(site, row, fault, diff as i64);
        }
        let mut changes = island.gives.rows.take();
        let is_too_deep = island.gives.too_deep.get() != 0;
        self.note_depth(is_too_deep);
        self.rows += changes.iter().map(|(_, diff)| diff).sum::<isize>();
        self.held_back.append(&mut changes);
        consolidate(&mut self.held_back);
        if !is_too_deep && self.rows.unsigned_abs() <= self.settings.stage_rows {
            self.give_out(out);
            self.rows_out += out.len() as u64;
        }
    }

    fn bytes_to_settle(&self) -> usize {
        ARRANGED_ROW
    }

    fn measure(&self, sites: &mut [Measure]) {
        let Some(island) = &self.island else { return };
        let measure = &mut sites[self.spec.site];
        measure.rows_out += self.rows_out;
        measure.touched += island.gives.touched.get();
        let arranged = (island.arranged_rows() + self.held_back.len()) * ARRANGED_ROW;
        // A long row is shared by all that hold it, but each has a key of its own.
        measure.bytes +=
            (arranged + self.given.capacity() * size_of::<(Key, Forms)>() + 2 * self.long_bytes) as u64;
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.rows.unsigned_abs()))
    }
}
