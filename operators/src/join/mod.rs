//! Matches the rows of two inputs that have equal keys: every mode of `join`, and `lookup`.
//!
//! State: none. It reads each side from an operator that has those rows by key, and that other views may share.
//! Cost: O(1) for a change, plus the rows that it gives out, plus those of its key that the filter passes over.
//!
//! A few rows can make more pairs than fit in memory. So the pairs of a key that would take the output past
//! the limit on a stage's rows are only counted. That fails the view, and they are given out once they fit.

mod as_of;
mod meeting;
mod sweep;

use std::collections::HashMap;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

pub use as_of::AsOf;
pub use sweep::Sweep;

use self::meeting::{Input, Meeting};
use crate::circuit::Shared;
use crate::expr::{Expr, Scope, Scratch};
use crate::fault::Fault;
use crate::operator::{Context, Edit, Failures, Keyed, Measure, Operator, STRIDE, Site, Tick};
use crate::pair::pair_up;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, SortKey};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// The plan of a [`Join`]. Its output is what is kept of the left row, and then of the right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinSpec {
    /// The left and the right.
    pub sides: [Side; 2],
    /// What a left row gives when it has matches.
    pub matched: Matched,
    /// The columns of an output row's identity.
    pub identity: Vec<SortKey>,
    /// Where its errors and work are put down.
    pub site: Site,
}

/// One input of a [`Join`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    /// The columns of its key. A key that has a null matches nothing.
    pub keys: Vec<SortKey>,
    /// Rows for which this is not true are as good as absent. It comes with how many columns must be unpacked for it.
    pub filter: Option<(Expr, usize)>,
    /// The positions of the columns to give out.
    pub keep: Vec<usize>,
    /// Whether those are followed by `true`, to tell a row of nulls from no row.
    pub tagged: bool,
    /// Whether a row that has no match is given out alone.
    pub outer: bool,
}

/// What a left row gives when it has matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Matched {
    /// A row with each.
    Pairs,
    /// A row with the last in this order of the right side.
    Last(Vec<SortKey>),
    /// A row with the one that is latest as of its own moment. Both sides must be indexes, in order of their moments.
    AsOf(AsOf),
    /// Itself, once.
    Alone,
    /// Nothing.
    Nothing,
}

/// The operator. Every row of a key must come to the same worker.
pub struct Join {
    spec: JoinSpec,
    sources: [Shared; 2],
    /// The open tick's changes, each with its key and its side.
    waiting: Vec<(Key, usize, Edit)>,
    failures: Failures,
    tools: Tools,
    /// How many rows it has given out, and the most that it may.
    len: usize,
    limit: usize,
    /// The number of pairs of each key whose pairs it has not.
    withheld: HashMap<Key, usize, RandomState>,
    rows_out: u64,
}

struct Tools {
    scratch: Scratch,
    keys: KeyBuf,
    packer: RowBuf,
}

impl Tools {
    fn new(context: &Context) -> Self {
        let scratch = Scratch::new(context.settings.row_bytes);
        Tools { scratch, keys: KeyBuf::default(), packer: RowBuf::default() }
    }
}

impl Side {
    fn width(&self) -> usize {
        self.keep.len() + usize::from(self.tagged)
    }

    fn admits(&self, row: &Row, tools: &mut Tools) -> Result<bool, Fault> {
        let Some((filter, width)) = &self.filter else { return Ok(true) };
        tools.scratch.clear();
        let mut columns = Datums::new();
        row.unpack_into(*width, &mut columns);
        filter.holds(&Scope { columns: &columns, scalars: &[], scratch: &tools.scratch })
    }

    /// What is kept of a row.
    fn part(&self, row: &Row, tools: &mut Tools) -> Row {
        let kept = self.keep.iter().map(|at| row.get(*at));
        tools.packer.pack(kept.chain(self.tagged.then_some(Datum::Bool(true))))
    }
}

impl Join {
    /// The operator for one worker, given the operators that have each side's rows by key.
    pub fn new(spec: JoinSpec, sources: [Shared; 2], context: &Context) -> Self {
        Join {
            spec,
            sources,
            waiting: Vec::new(),
            failures: context.failures.clone(),
            tools: Tools::new(context),
            len: 0,
            limit: context.settings.stage_rows,
            withheld: HashMap::default(),
            rows_out: 0,
        }
    }

    /// How many rows it would have after these edits, with the pairs that are withheld.
    fn rows_with(&self, edits: &[Edit]) -> usize {
        self.withheld
            .values()
            .fold(self.len.strict_add_signed(growth(edits)), |rows, pairs| rows.saturating_add(*pairs))
    }

    /// The row, if its side's filter admits it. Each is checked as it comes and goes, whether or not it has a match.
    fn admitted(&mut self, side: usize, row: Option<Row>, diff: i64) -> Option<Row> {
        row.filter(|row| {
            self.spec.sides[side].admits(row, &mut self.tools).unwrap_or_else(|fault| {
                self.failures.record(self.spec.site, row.clone(), fault, diff);
                false
            })
        })
    }
}

impl Operator for Join {
    fn absorb(&mut self, side: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            let edit = Edit { old: self.admitted(side, edit.old, -1), new: self.admitted(side, edit.new, 1) };
            let halves = edit.by_key(&self.spec.sides[side].keys, &mut self.tools.keys);
            self.waiting.extend(halves.map(|(key, edit)| (key, side, edit)));
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let operators = self.sources.each_ref().map(|source| source.borrow());
        let sources =
            operators.each_ref().map(|source| source.keyed().expect("a join reads operators that are keyed"));
        let (mut met, mut warmed) = (0, 0);
        for changes in waiting.chunk_by(|left, right| left.0 == right.0) {
            if met >= warmed {
                warmed = waiting.len().min(met + STRIDE);
                warm_partners(sources, &waiting[met..warmed]);
            }
            met += changes.len();
            let (key, side, edit) = &changes[0];
            let is_null = edit.sides().any(|(row, _)| row.has_null(&self.spec.sides[*side].keys));
            let edits = |side| changes.iter().filter(move |change| change.1 == side).map(|(.., edit)| edit);
            if let Matched::AsOf(as_of) = &self.spec.matched {
                let indexes =
                    operators.each_ref().map(|source| source.as_index().expect("`asOf` reads indexes"));
                let key = (!is_null).then_some(key);
                as_of.meet(&self.spec, key, indexes, [LEFT, RIGHT].map(edits), &mut self.tools, out);
                continue;
            }
            let inputs = [LEFT, RIGHT]
                .map(|side| Input::new(&self.spec, side, key, sources[side], edits(side), &mut self.tools));
            let room = self.limit.saturating_sub(self.len + out.len());
            let mut meeting = Meeting { spec: &self.spec, inputs: &inputs, tools: &mut self.tools, out };
            meeting.singles(is_null);
            if self.spec.matched != Matched::Pairs || is_null {
                continue;
            }
            if let Some(pairs) = self.withheld.get_mut(key) {
                *pairs = meeting.count_pairs();
            } else if let Some(pairs) =
                (meeting.most_new_pairs() > room).then(|| meeting.count_pairs()).filter(|pairs| *pairs > room)
            {
                meeting.all_pairs(false);
                self.withheld.insert(key.clone(), pairs);
            } else {
                meeting.pairs();
            }
        }
        if !self.withheld.is_empty() && self.rows_with(out) <= self.limit {
            for key in std::mem::take(&mut self.withheld).keys() {
                let inputs = [LEFT, RIGHT].map(|side| {
                    Input::new(&self.spec, side, key, sources[side], [].into_iter(), &mut self.tools)
                });
                Meeting { spec: &self.spec, inputs: &inputs, tools: &mut self.tools, out }.all_pairs(true);
            }
        }
        pair_up(out, &self.spec.identity, &mut self.tools.keys);
        self.len = self.len.strict_add_signed(growth(out));
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
    }

    /// It stores none of its output, but whatever comes after it may.
    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.rows_with(&[])))
    }
}

/// Brings the rows that some changes are about to meet into the processor's cache.
fn warm_partners(sources: [&dyn Keyed; 2], changes: &[(Key, usize, Edit)]) {
    for (side, source) in sources.iter().enumerate() {
        source.warm(&mut changes.iter().filter(|change| change.1 != side).map(|(key, ..)| key));
    }
}

fn growth(edits: &[Edit]) -> isize {
    edits.iter().flat_map(Edit::sides).map(|(_, diff)| diff as isize).sum()
}
