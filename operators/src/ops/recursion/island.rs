//! The differential dataflow of one recursion.
//!
//! ```text
//! start ─┬─ distinct ─┬─ rows
//!        └── stages ──┘
//! ```
//!
//! Under `union all` a row keeps its round, so that no row's count changes from one round to the next. Nothing is then
//! made distinct, but a round that has too many rows goes no further.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use differential_dataflow::input::InputSession;
use differential_dataflow::operators::arrange::{Arranged, TraceAgent};
use differential_dataflow::operators::iterate::Variable;
use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::{ValBuilder, ValSpine};
use differential_dataflow::{AsCollection, VecCollection};
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::vec::{Filter, Map};
use timely::order::Product;
use timely::progress::Antichain;
use timely::worker::Worker;

use super::spec::{Action, JoinStage, RecursionSpec, Stage};
use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::{Settings, Site};
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Key, KeyBuf, Packed, Row, RowBuf, SortKey, allowance};

/// A tick, and a round within it.
type Time = Product<u64, u64>;
type Rows<'s> = VecCollection<'s, Time, Row>;
type Trace = TraceAgent<ValSpine<Key, Row, Time, isize>>;
type Index<'s> = Arranged<'s, Trace>;

/// About the bytes of one row in an arrangement.
pub(super) const ARRANGED_ROW: usize = size_of::<(Key, Row, Time, isize)>() + 2 * size_of::<usize>();

type FailingRow = (Site, Row, Fault);

/// What the dataflow has given out since this was last emptied.
#[derive(Default)]
pub(super) struct Yield {
    pub rows: RefCell<Vec<(Row, isize)>>,
    pub failures: RefCell<Vec<(FailingRow, isize)>>,
    /// These two are totals: the rows that are past the last round, and those that the stages have taken.
    pub too_deep: Cell<isize>,
    pub touched: Cell<u64>,
}

pub(super) struct Island {
    pub inputs: Vec<InputSession<u64, Row, isize>>,
    pub gives: Rc<Yield>,
    traces: Vec<Trace>,
    probe: ProbeHandle<u64>,
    worker: Worker,
}

impl Island {
    pub fn new(spec: &RecursionSpec, settings: &Settings) -> Island {
        let mut config = WorkerConfig::default();
        // Without some effort while it is idle, a trace would keep rows that have been deleted.
        let merging = differential_dataflow::Config::default().idle_merge_effort(Some(IDLE_MERGE_EFFORT));
        differential_dataflow::configure(&mut config, &merging);
        let mut worker = Worker::new(config, Allocator::Thread(Default::default()), None);

        let joins = spec.stages.iter().filter(|stage| matches!(stage.action, Action::Join(_))).count();
        let mut inputs = Vec::from_iter((0..=joins).map(|_| InputSession::new()));
        let mut builder = Builder { settings, gives: Rc::default(), traces: Vec::new() };
        let probe = ProbeHandle::new();
        worker.dataflow(|outer| {
            let sources = Vec::from_iter(inputs.iter_mut().map(|input| input.to_collection(outer)));
            outer.iterative::<u64, _, _>(|rounds| {
                let (variable, so_far) = Variable::new(rounds, Product::new(0, 1));
                let sources = sources.into_iter().map(|source| source.enter(rounds));
                let (all, fed_back) = builder.round(spec, so_far, sources);
                variable.set(fed_back);
                all.leave(outer).probe_with(&probe);
            });
        });
        Island { inputs, gives: builder.gives, traces: builder.traces, probe, worker }
    }

    /// Runs until what has been put into the inputs has had all its effects.
    pub fn run(&mut self) {
        let next = self.inputs[0].time() + 1;
        for input in &mut self.inputs {
            input.advance_to(next);
            input.flush();
        }
        while self.probe.less_than(&next) && !allowance::is_spent() {
            self.worker.step();
        }
    }

    /// How many rows its arrangements hold.
    pub fn arranged_rows(&self) -> usize {
        let mut rows = 0;
        for trace in &self.traces {
            trace.map_spans(|span| rows += span.inner.as_ref().map_or(0, |batch| batch.updates));
        }
        rows
    }
}

/// How many rows each arrangement merges in a step that brings it nothing.
const IDLE_MERGE_EFFORT: isize = 16;

struct Builder<'a> {
    settings: &'a Settings,
    gives: Rc<Yield>,
    traces: Vec<Trace>,
}

impl Builder<'_> {
    /// All the rows after one more round, and those of them that go into the next.
    fn round<'s>(
        &mut self,
        spec: &RecursionSpec,
        so_far: Rows<'s>,
        mut sources: impl Iterator<Item = Rows<'s>>,
    ) -> (Rows<'s>, Rows<'s>) {
        let start = sources.next().expect("there are rows to start from");
        let start = self.expand(start, spec.site, |row, packer| {
            packer.push(Datum::Int(0));
            packer.extend(row.datums());
            Ok(vec![packer.finish()])
        });
        let mut rows = so_far;
        for stage in &spec.stages {
            rows = self.stage(rows, stage, &mut sources);
        }
        let (results, step) = (spec.results.clone(), i64::from(!spec.is_distinct));
        let found = self.expand(rows, spec.site, move |row, packer| {
            let mut values = row.reader();
            let Datum::Int(round) = values.get(0) else { unreachable!("a row starts with its round") };
            packer.push(Datum::Int(round + step));
            Ok(vec![packer.pack(results.iter().map(|slot| values.get(*slot)))])
        });

        let (all, going_on) = match spec.is_distinct {
            true => {
                let distinct =
                    self.first_of_each(start.concat(found), |row, keys| Key::new(keys.encode(row.datums())));
                let distinct = distinct.as_collection(|_, row| row.clone());
                (distinct.clone(), distinct)
            }
            false => self.within_limit(start.concat(found)),
        };
        let deepest = self.settings.recursion_depth as u64;
        let gives = Rc::clone(&self.gives);
        let all = all.inspect(move |(row, time, diff)| {
            if time.inner > deepest {
                gives.too_deep.set(gives.too_deep.get() + diff);
            }
            gives.rows.borrow_mut().push((Row::of(row.datums().split_at(1).1), *diff));
        });
        (all, going_on.inner.filter(move |(_, time, _)| time.inner <= deepest).as_collection())
    }

    /// Some rows, and those of them whose round has no more than a stage may hold.
    fn within_limit<'s>(&mut self, rows: Rows<'s>) -> (Rows<'s>, Rows<'s>) {
        // Counts are multiplied in joins, and must have room for that.
        let most = self.settings.stage_rows.min(u32::MAX as usize) as isize;
        let round = |row: &Row, keys: &mut KeyBuf| Key::new(keys.encode([row.get(0)]));
        let by_round = self.arrange(rows, round);
        let rounds = by_round.clone().as_collection(|_, row| Row::pack([row.get(0)]));
        let overfull = self.reduce(rounds, round, move |rows| rows[0].1 > most);
        let all = by_round.clone().as_collection(|_, row| row.clone());
        let stopped = join(by_round, overfull, |row, _| row.clone());
        (all.clone(), all.concat(stopped.negate()))
    }

    fn stage<'s>(
        &mut self,
        rows: Rows<'s>,
        stage: &Stage,
        rights: &mut impl Iterator<Item = Rows<'s>>,
    ) -> Rows<'s> {
        let Stage { width, site, .. } = *stage;
        match stage.action.clone() {
            Action::Filter(condition) => self.filter(rows, condition, width, site),
            Action::Append(expr) => {
                let mut scratch = Scratch::new(self.settings.row_bytes);
                self.expand(rows, site, move |row, packer| {
                    scratch.clear();
                    let columns = unpacked(row, width);
                    let value = expr.eval(&Scope { columns: &columns, scalars: &[], scratch: &scratch })?;
                    packer.push_row(row, width);
                    Ok(vec![packer.pack([value])])
                })
            }
            Action::Flatten(slot) => self.expand(rows, site, move |row, packer| {
                let elements = match row.get(slot) {
                    Datum::List(elements) => elements,
                    Datum::Null => Packed::new(&[]),
                    other => return Err(Fault::wrong_type("flatten", "a list", other)),
                };
                let with_element = |(index, element)| {
                    packer.push_row(row, width);
                    packer.pack([Datum::Int(index), element])
                };
                Ok((0..).zip(elements).map(with_element).collect())
            }),
            Action::Join(how) => {
                self.join_stage([rows, rights.next().expect("a join has a right side")], how, width, site)
            }
        }
    }

    fn join_stage<'s>(&mut self, sides: [Rows<'s>; 2], how: JoinStage, width: usize, site: Site) -> Rows<'s> {
        let [left, right] = sides;
        let [left_keys, right_keys] = how.keys;
        let [ours, theirs] = [(left.clone(), left_keys), (right, right_keys)]
            .map(|(rows, columns)| self.by_key(rows, columns));
        let mut packer = RowBuf::default();
        let mut pairs = join(ours, theirs, move |left, right| {
            packer.push_row(left, width);
            packer.extend(right.datums());
            packer.finish()
        });
        if let Some((residual, width)) = how.residual {
            pairs = self.filter(pairs, residual, width, site);
        }
        if how.gives_alone == [false, false] {
            return pairs;
        }

        let whole = |row: &Row, _: &mut KeyBuf| Key::new(row.datums().as_bytes());
        let paired = self.expand(pairs.clone(), site, move |pair, packer| {
            packer.push_row(pair, width);
            Ok(vec![packer.finish()])
        });
        let (paired, all) = (self.first_of_each(paired, whole), self.arrange(left.clone(), whole));
        let matched = join(all, paired, |row, _| row.clone());
        let alone = if how.gives_alone[0] { matched } else { left.concat(matched.negate()) };
        if how.gives_pairs { pairs.concat(alone) } else { alone }
    }

    fn filter<'s>(&mut self, rows: Rows<'s>, condition: Expr, width: usize, site: Site) -> Rows<'s> {
        let mut scratch = Scratch::new(self.settings.row_bytes);
        self.expand(rows, site, move |row, _| {
            scratch.clear();
            let holds = condition.holds(&Scope {
                columns: &unpacked(row, width),
                scalars: &[],
                scratch: &scratch,
            })?;
            Ok(Vec::from_iter(holds.then(|| row.clone())))
        })
    }

    /// The rows that `make` gives for each. One for which it fails is reported.
    fn expand<'s>(
        &self,
        rows: Rows<'s>,
        site: Site,
        make: impl FnMut(&Row, &mut RowBuf) -> Result<Vec<Row>, Fault> + 'static,
    ) -> Rows<'s> {
        // Behind a box, all stages are one type of operator, which is compiled once.
        self.expand_boxed(rows, site, Box::new(make))
    }

    fn expand_boxed<'s>(&self, rows: Rows<'s>, site: Site, mut make: Box<Expansion>) -> Rows<'s> {
        let gives = Rc::clone(&self.gives);
        let is_halted = self.settings.is_halted.clone();
        let mut packer = RowBuf::default();
        let made = rows.inner.flat_map(move |(row, time, diff)| {
            if is_halted.load(Ordering::Relaxed) {
                allowance::revoke();
            }
            gives.touched.set(gives.touched.get() + 1);
            let made = if allowance::is_spent() { Ok(Vec::new()) } else { make(&row, &mut packer) };
            let made = made.unwrap_or_else(|fault| {
                gives.failures.borrow_mut().push(((site, row, fault), diff));
                Vec::new()
            });
            allowance::spend(made.len() * ARRANGED_ROW);
            made.into_iter().map(move |row| (row, time, diff))
        });
        made.as_collection()
    }

    /// Leaves out the rows that have a null in their key.
    fn by_key<'s>(&mut self, rows: Rows<'s>, columns: Vec<SortKey>) -> Index<'s> {
        let mut keys = KeyBuf::default();
        let keyed =
            rows.flat_map(move |row| (!row.has_null(&columns)).then(|| (keys.position(&row, &columns), row)));
        self.counted(keyed.arrange_by_key())
    }

    fn arrange<'s>(&mut self, rows: Rows<'s>, key: fn(&Row, &mut KeyBuf) -> Key) -> Index<'s> {
        let mut keys = KeyBuf::default();
        self.counted(rows.map(move |row| (key(&row, &mut keys), row)).arrange_by_key())
    }

    fn first_of_each<'s>(&mut self, rows: Rows<'s>, key: fn(&Row, &mut KeyBuf) -> Key) -> Index<'s> {
        self.reduce(rows, key, |_| true)
    }

    /// The first row of each key whose rows and their counts are `wanted`.
    fn reduce<'s>(
        &mut self,
        rows: Rows<'s>,
        key: fn(&Row, &mut KeyBuf) -> Key,
        wanted: impl Fn(&[(&Row, isize)]) -> bool + 'static,
    ) -> Index<'s> {
        let arranged = self.arrange(rows, key);
        self.counted(first_rows(arranged, Box::new(wanted)))
    }

    /// Keeps a handle by which to count an arrangement's rows, and that holds back none of its merging.
    fn counted<'s>(&mut self, index: Index<'s>) -> Index<'s> {
        let mut trace = index.trace.clone();
        trace.set_logical_compaction(Antichain::new().borrow());
        trace.set_physical_compaction(Antichain::new().borrow());
        self.traces.push(trace);
        index
    }
}

type Expansion = dyn FnMut(&Row, &mut RowBuf) -> Result<Vec<Row>, Fault>;
type Choice = dyn Fn(&[(&Row, isize)]) -> bool;
type Pairing = dyn FnMut(&Row, &Row) -> Row;

fn first_rows(rows: Index<'_>, wanted: Box<Choice>) -> Index<'_> {
    rows.reduce_abelian::<_, ValBuilder<_, _, _, _>, ValSpine<Key, Row, _, _>, _, _>(
        "First",
        move |_, rows, out| {
            if wanted(rows) {
                out.push((rows[0].0.clone(), 1));
            }
        },
        |batch, key, updates| {
            batch.clear();
            batch.extend(updates.drain(..).map(|(row, time, diff)| ((key.clone(), row), time, diff)));
        },
    )
}

fn join<'s>(left: Index<'s>, right: Index<'s>, pair: impl FnMut(&Row, &Row) -> Row + 'static) -> Rows<'s> {
    fn boxed<'s>(left: Index<'s>, right: Index<'s>, mut pair: Box<Pairing>) -> Rows<'s> {
        left.join_core(right, move |_, left, right| allowance::take(ARRANGED_ROW).then(|| pair(left, right)))
    }
    boxed(left, right, Box::new(pair))
}

fn unpacked(row: &Row, width: usize) -> Datums<'_> {
    let mut columns = Datums::new();
    row.unpack_into(width, &mut columns);
    columns
}
