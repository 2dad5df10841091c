//! Each kind of state is scanned in slices while random changes go on between them.
//!
//! A copy takes the rows of each slice, and every change that lies behind the cursor. It must never be given a row that it
//! has, nor lose one that it lacks, and it must end with just the rows that the state has.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tallyflow_operators::expr::{Comparison, Expr, Op};
use tallyflow_operators::ops::cells::{Cells, CellsSpec, Formula};
use tallyflow_operators::ops::failing::{FailingRows, FailingSpec};
use tallyflow_operators::ops::operator::{Context, Cursor, Edit, Operator, Scan, Settings};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn, OnFault, Phase, Reduce, ReduceSpec};
use tallyflow_operators::ops::take::{Role, Take, TakeSpec};
use tallyflow_operators::ops::threshold::{Threshold, ThresholdSpec};
use tallyflow_operators::ops::window::{Source, Window, WindowColumn, WindowFn, WindowSpec};
use tallyflow_operators::state::index::{Index, IndexSpec};
use tallyflow_operators::state::row_set::RowSet;
use tallyflow_operators::state::table::{Addressing, Table, Write};
use tallyflow_operators::value::fault::Fault;
use tallyflow_operators::value::{Datum, Row, SortKey};

const ID: usize = 0;
const GROUP: usize = 1;
const X: usize = 2;

trait State {
    /// Takes edits to rows of an id, a group and an x, and returns those to the rows that a scan gives.
    fn change(&mut self, edits: Vec<Edit>) -> Vec<Edit>;

    fn rows(&self) -> &dyn Scan;
}

struct Running<O>(O);

impl<O: Operator> State for Running<O> {
    fn change(&mut self, mut edits: Vec<Edit>) -> Vec<Edit> {
        let (mut passed, mut settled) = (Vec::new(), Vec::new());
        self.0.absorb(0, &mut edits, &mut passed);
        self.0.settle(0, &mut settled);
        [passed, settled].concat()
    }

    fn rows(&self) -> &dyn Scan {
        self.0.output().unwrap()
    }
}

struct Dataset {
    table: Table,
    arrivals: i64,
}

impl State for Dataset {
    fn change(&mut self, edits: Vec<Edit>) -> Vec<Edit> {
        let mut writes = Vec::new();
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            self.arrivals += 1;
            // A bag has only the group, so most of its rows are equal.
            let row = match self.table.addressing() {
                Addressing::Bag => Row::pack([Datum::Int(self.arrivals), row.get(GROUP)]),
                Addressing::Key(_) => row.clone(),
            };
            writes.push(if diff > 0 { Write::Insert(row) } else { Write::Delete(row) });
        }
        self.table.apply(writes)
    }

    fn rows(&self) -> &dyn Scan {
        &self.table
    }
}

impl State for RowSet {
    fn change(&mut self, edits: Vec<Edit>) -> Vec<Edit> {
        self.apply(&edits);
        edits
    }

    fn rows(&self) -> &dyn Scan {
        self
    }
}

impl State for FailingRows {
    fn change(&mut self, edits: Vec<Edit>) -> Vec<Edit> {
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            if diff > 0 {
                self.insert(row.clone(), Fault::division_by_zero())
            } else {
                self.remove(row.clone())
            }
        }
        edits
    }

    fn rows(&self) -> &dyn Scan {
        self
    }
}

fn by<const N: usize>(columns: [usize; N]) -> Vec<SortKey> {
    columns.map(SortKey::ascending).into()
}

fn context(cached_groups: usize) -> Context {
    let (row_bytes, stage_rows, cache_bytes) = (1 << 20, usize::MAX, usize::MAX);
    Context::new(Settings { row_bytes, stage_rows, cache_bytes, cached_groups, ..Settings::default() })
}

fn reduce(cached_groups: usize) -> Box<dyn State> {
    let spec = ReduceSpec {
        keys: vec![ID],
        keys_have_one_form: true,
        aggregates: vec![Aggregate { function: AggregateFn::Sum, column: Some(X), distinct: false }],
        order: Vec::new(),
        only_grows: false,
        phase: Phase::Only,
        budget: None,
        on_fault: OnFault::Append,
        site: 0,
    };
    Box::new(Running(Reduce::new(spec, true, &context(cached_groups))))
}

fn every_kind() -> Vec<(&'static str, Box<dyn State>)> {
    let dataset = |addressing| Box::new(Dataset { table: Table::new(addressing), arrivals: 0 });
    let index = |order| Box::new(Running(Index::new(IndexSpec { keys: by([GROUP]), order, site: 0 })));
    let (partition, order, identity) = (by([GROUP]), by([X, ID]), by([ID]));
    let take = TakeSpec {
        partition: partition.clone(),
        order: order.clone(),
        ties: None,
        identity: identity.clone(),
        skip: 2,
        limit: 5_000,
        only_grows: false,
        site: 0,
    };
    let lag = WindowColumn {
        slot: 3,
        source: Source::Partition(WindowFn::Offset(-1, Row::default()), Some(X)),
        site: 0,
    };
    let window = WindowSpec {
        hazard: None,
        partition,
        order: order.clone(),
        peers: 1,
        identity,
        columns: vec![lag],
        deferred: Vec::new(),
        site: 0,
    };
    let is_large =
        Expr::call(Op::Compare(Comparison::Greater), [Expr::Column(X), Expr::literal(Datum::Int(20))]);
    let threshold =
        ThresholdSpec { order: order.clone(), condition: is_large.clone(), bounds: Vec::new(), site: 0 };
    let cells = CellsSpec {
        width: 3,
        formulas: vec![Formula { expr: is_large, hazard: None, site: 0 }],
        keep: vec![0, 1, 2, 3],
        blank_failures: false,
        only_grows: false,
        site: 0,
    };
    let context = context(usize::MAX);
    vec![
        ("keyed table", dataset(Addressing::Key(1))),
        ("bag", dataset(Addressing::Bag)),
        ("index", index(Vec::new())),
        ("ordered index", index(order.clone())),
        ("store", Box::new(RowSet::default())),
        ("failing rows", Box::new(FailingRows::new(FailingSpec { order, ..FailingSpec::default() }))),
        ("top-k", Box::new(Running(Take::new(take, Role::Alone)))),
        ("window", Box::new(Running(Window::new(window, &context)))),
        ("threshold", Box::new(Running(Threshold::new(threshold, &context)))),
        ("cells", Box::new(Running(Cells::new(cells, false, &context)))),
        ("cached groups", reduce(usize::MAX)),
        ("arranged groups", reduce(20)),
    ]
}

/// The input rows, by id. Half of them are in one group.
struct Input {
    rng: Rng,
    rows: BTreeMap<i64, Row>,
    ids: i64,
}

impl Input {
    /// Changes to about so many rows, of which so many in ten are deletes.
    fn edits(&mut self, count: usize, deletes: u32) -> Vec<Edit> {
        let ids = BTreeSet::from_iter((0..count).map(|_| self.rng.i64(0..self.ids)));
        let mut edits = Vec::new();
        for id in ids {
            let group = if self.rng.bool() { -1 } else { self.rng.i64(0..=self.ids / 8) };
            let row = Row::pack([id, group, self.rng.i64(0..100)].map(Datum::Int));
            let new = (self.rng.u32(..10) >= deletes).then_some(row);
            let old = match &new {
                Some(row) => self.rows.insert(id, row.clone()),
                None => self.rows.remove(&id),
            };
            edits.extend(Edit::between(old, new));
        }
        edits
    }
}

fn apply(rows: &mut BTreeSet<Row>, edits: &[Edit], mut is_seen: impl FnMut(&Row) -> bool) {
    for row in edits.iter().flat_map(|edit| &edit.old).filter(|row| is_seen(row)) {
        assert!(rows.remove(row), "{row:?} is behind the cursor, but was never seen");
    }
    for row in edits.iter().flat_map(|edit| &edit.new).filter(|row| is_seen(row)) {
        assert!(rows.insert(row.clone()), "{row:?} is there already");
    }
}

/// Scans each kind of state with slices of at most `longest` rows, and returns the fewest slices that any took.
fn scan_every_kind(seed: u64, ids: i64, longest: usize, deletes: u32) -> usize {
    let mut fewest = usize::MAX;
    for (kind, mut state) in every_kind() {
        let mut input = Input { rng: Rng::with_seed(seed), rows: BTreeMap::new(), ids };
        let (mut actual, mut copy) = (BTreeSet::new(), BTreeSet::new());
        apply(&mut actual, &state.change(input.edits(ids as usize / 3, 0)), |_| true);

        let (mut cursor, mut slices) = (Cursor::default(), 0);
        while !cursor.is_done() {
            let (limit, before) = (input.rng.usize(1..=longest), copy.len());
            state
                .rows()
                .scan(&mut cursor, limit, &mut |row| assert!(copy.insert(row), "{kind}, {seed}: seen twice"));
            assert!(
                copy.len() - before <= 3 * limit + 16,
                "{kind}, {seed}: {} for {limit}",
                copy.len() - before
            );
            slices += 1;

            let count = input.rng.usize(..=2 * longest);
            let edits = state.change(input.edits(count, deletes));
            apply(&mut actual, &edits, |_| true);
            apply(&mut copy, &edits, |row| cursor.has_passed(&state.rows().place(row)));
        }
        assert!(copy == actual, "{kind}, {seed}: {:?}", copy.symmetric_difference(&actual).next());
        fewest = fewest.min(slices);
    }
    fewest
}

#[test]
fn slices_of_a_row_or_two_see_every_row_once_as_the_rows_come_or_go() {
    let slices: usize =
        (0..30).map(|seed| scan_every_kind(seed, 300, 1 + seed as usize % 3, seed as u32 % 10)).sum();
    assert!(slices > 30 * 10, "{slices}");
}

#[test]
fn slices_see_every_row_once_while_partitions_split_under_them() {
    // It starts with 6,800 rows, and ends with more than two partitions can hold.
    assert!(scan_every_kind(1, 24_000, 1_500, 0) >= 5);
}
