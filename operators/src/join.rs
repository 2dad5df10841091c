//! Matches the rows of two inputs that have equal keys: every mode of `join`, and `lookup`.
//!
//! State: none. It reads each side from an operator that has those rows by key, and that other views may share.
//! Cost: O(1) for a change, plus the rows that it gives out, plus those of its key that the filter passes over.
//!
//! When a tick settles, both sides already have its changes. The rows of a key that did not change are
//! *steady*, and each changed pair is a change and a steady row, or two changes, so none is given out twice.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::circuit::Shared;
use crate::expr::{Expr, Scope, Scratch};
use crate::fault::Fault;
use crate::operator::{Context, Edit, Failures, Keyed, Measure, Operator, Site, Tick};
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
    /// Rows for which this is not true are as good as absent.
    pub filter: Option<Expr>,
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
    len: usize,
    rows_out: u64,
}

struct Tools {
    scratch: Scratch,
    keys: KeyBuf,
    packer: RowBuf,
}

impl Side {
    fn width(&self) -> usize {
        self.keep.len() + usize::from(self.tagged)
    }

    fn admits(&self, row: &Row, tools: &mut Tools) -> Result<bool, Fault> {
        let Some(filter) = &self.filter else { return Ok(true) };
        tools.scratch.clear();
        let mut columns = Datums::new();
        row.unpack_into(filter.columns().max().map_or(0, |last| last + 1), &mut columns);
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
        let scratch = Scratch::new(context.settings.row_bytes);
        let tools = Tools { scratch, keys: KeyBuf::default(), packer: RowBuf::default() };
        Join {
            spec,
            sources,
            waiting: Vec::new(),
            failures: context.failures.clone(),
            tools,
            len: 0,
            rows_out: 0,
        }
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
        let sources = self.sources.each_ref().map(|source| source.borrow());
        let sources =
            sources.each_ref().map(|source| source.keyed().expect("a join reads operators that are keyed"));
        for changes in waiting.chunk_by(|left, right| left.0 == right.0) {
            let (key, side, edit) = &changes[0];
            let is_null = edit.sides().any(|(row, _)| row.has_null(&self.spec.sides[*side].keys));
            let inputs = [LEFT, RIGHT].map(|side| {
                let edits = changes.iter().filter(|change| change.1 == side).map(|(.., edit)| edit);
                Input::new(&self.spec, side, key, sources[side], edits, &mut self.tools)
            });
            Meeting { spec: &self.spec, inputs: &inputs, tools: &mut self.tools, out }.run(is_null);
        }
        pair_up(out, &self.spec.identity, &mut self.tools.keys);
        self.len =
            self.len.strict_add_signed(out.iter().flat_map(Edit::sides).map(|(_, diff)| diff as isize).sum());
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
    }

    /// It stores none of its output, but whatever comes after it may.
    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.len))
    }
}

/// One side's rows for one key.
struct Input<'a> {
    side: &'a Side,
    key: &'a Key,
    source: &'a dyn Keyed,
    /// The changes to what is kept of them.
    parts: SmallVec<[Edit; 1]>,
    /// The rows that those took away, and those that they brought, which are sorted.
    old: SmallVec<[&'a Row; 2]>,
    new: SmallVec<[&'a Row; 2]>,
}

impl<'a> Input<'a> {
    fn new(
        spec: &'a JoinSpec,
        side: usize,
        key: &'a Key,
        source: &'a dyn Keyed,
        edits: impl Iterator<Item = &'a Edit>,
        tools: &mut Tools,
    ) -> Self {
        let may_reorder = side == RIGHT && matches!(spec.matched, Matched::Last(_));
        let (parts, old, new) = Default::default();
        let mut input = Input { side: &spec.sides[side], key, source, parts, old, new };
        for edit in edits {
            let [old, new] =
                [&edit.old, &edit.new].map(|row| row.as_ref().map(|row| input.side.part(row, tools)));
            // An edit of columns that are not kept leaves the row as good as steady.
            if old != new || may_reorder {
                input.parts.push(Edit { old, new });
                input.old.extend(&edit.old);
                input.new.extend(&edit.new);
            }
        }
        input.new.sort_unstable();
        input
    }

    /// Visits the steady rows, from the last, until `visit` gives something.
    fn find_steady<T>(
        &self,
        tools: &mut Tools,
        mut visit: impl FnMut(&'a Row, &mut Tools) -> Option<T>,
    ) -> Option<T> {
        self.source
            .rows(self.key)
            .filter(|row| self.new.binary_search(row).is_err())
            .find_map(|row| self.side.admits(row, tools).unwrap_or(false).then(|| visit(row, tools))?)
    }

    /// Visits what is kept of every steady row.
    fn for_each_steady(&self, tools: &mut Tools, mut visit: impl FnMut(&Row, &mut Tools)) {
        self.find_steady::<()>(tools, |row, tools| {
            visit(&self.side.part(row, tools), tools);
            None
        });
    }
}

/// The work for one key.
struct Meeting<'a, 'rows> {
    spec: &'a JoinSpec,
    inputs: &'a [Input<'rows>; 2],
    tools: &'a mut Tools,
    out: &'a mut Vec<Edit>,
}

impl Meeting<'_, '_> {
    fn run(&mut self, is_null: bool) {
        if self.spec.matched == Matched::Pairs && !is_null {
            self.pairs();
        }
        for side in [LEFT, RIGHT] {
            if self.spec.sides[side].outer || (side == LEFT && self.spec.matched != Matched::Pairs) {
                let partners = self.partners(side, is_null);
                self.with_partners(side, &partners);
            }
        }
    }

    fn pairs(&mut self) {
        let Meeting { spec, inputs, tools, out } = self;
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            if !inputs[side].parts.is_empty() {
                inputs[other].for_each_steady(tools, |steady, tools| {
                    let changes = inputs[side].parts.iter();
                    out.extend(
                        changes.filter_map(|change| spec.edit(side, forms(change), [Some(steady); 2], tools)),
                    );
                });
            }
        }
        for right in &inputs[RIGHT].parts {
            out.extend(
                inputs[LEFT]
                    .parts
                    .iter()
                    .filter_map(|left| spec.edit(LEFT, forms(left), forms(right), tools)),
            );
        }
    }

    /// What every row of a side is given out with, apart from its pairs, before the tick and after: the
    /// part of a row, or nulls, or `None` if it is not given out.
    fn partners(&mut self, side: usize, is_null: bool) -> [Option<Row>; 2] {
        let (other, tools) = (&self.inputs[1 - side], &mut *self.tools);
        let steady = (!is_null).then(|| other.find_steady(tools, |row, _| Some(row))).flatten();
        [&other.old, &other.new].map(|changed| {
            let mut matches = changed.iter().copied().filter(|_| !is_null).chain(steady).peekable();
            match &self.spec.matched {
                _ if matches.peek().is_none() => self.spec.sides[side].outer.then(Row::default),
                Matched::Last(order) => {
                    let last = matches.max_by_key(|row| tools.keys.position(row, order));
                    last.map(|row| other.side.part(row, tools))
                }
                Matched::Alone => Some(Row::default()),
                Matched::Pairs | Matched::Nothing => None,
            }
        })
    }

    fn with_partners(&mut self, side: usize, partners: &[Option<Row>; 2]) {
        let (Meeting { spec, inputs, tools, out }, partners) =
            (self, partners.each_ref().map(Option::as_ref));
        out.extend(
            inputs[side].parts.iter().filter_map(|change| spec.edit(side, forms(change), partners, tools)),
        );
        if partners[0] != partners[1] {
            inputs[side].for_each_steady(tools, |steady, tools| {
                out.extend(spec.edit(side, [Some(steady); 2], partners, tools))
            });
        }
    }
}

/// The old form and the new.
fn forms(edit: &Edit) -> [Option<&Row>; 2] {
    [edit.old.as_ref(), edit.new.as_ref()]
}

impl JoinSpec {
    /// The change to the output row that has `ours` from this side and `theirs` from the other, each old and new.
    fn edit(
        &self,
        side: usize,
        ours: [Option<&Row>; 2],
        theirs: [Option<&Row>; 2],
        tools: &mut Tools,
    ) -> Option<Edit> {
        let (left, right) = if side == LEFT { (ours, theirs) } else { (theirs, ours) };
        let [old, new] = [0, 1].map(|when| {
            let (left, right) = left[when].zip(right[when])?;
            tools.packer.push_row(left, self.sides[LEFT].width());
            Some(tools.packer.pack(right.datums()))
        });
        Edit::between(old, new)
    }
}
