//! One seed's run: random views, transactions and readers, checked against the evaluator after each step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;
use tallyflow::{Code, Engine, EngineBuilder, Host, Install, Limits, Pipeline, Query, Transaction, Type};
use tempfile::TempDir;

use crate::generate::{Columns, DECLARED, Generator, dataset_columns};
use crate::oracle::{Op, Stage, Table, evaluate};
use crate::replica::Replica;
use crate::value::Val;

#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// Whether `b` has `keepRows: false`. Both datasets are then closed, and views are added only at first.
    pub has_stream: bool,
    /// Whether the engine is closed and opened again now and then.
    pub is_durable: bool,
    /// Whether some transactions change more rows of `t` than go into a dataflow at once. Only `b` is then joined.
    pub is_large: bool,
    /// Whether every long job goes a row at a time, with transactions, reads and cancellations in between.
    pub is_sliced: bool,
    /// Whether memory is so short that views are suspended and transactions refused.
    pub is_tight: bool,
}

/// What the runs came across, so that a generator that stopped exercising something would be noticed.
#[derive(Debug, Default)]
pub struct Coverage {
    pub with_rows: u64,
    pub failed: u64,
    pub deferring: u64,
    /// Views that had rows: with a second input, and by a match on a lazy view.
    pub linked: u64,
    pub lazily_matched: u64,
    /// The window functions of views that had rows.
    pub windows: BTreeSet<&'static str>,
    pub features: BTreeSet<&'static str>,
    pub arrangement_reads: u64,
    /// Views that had rows through an `asOf`, and reads that came with errors that were skipped.
    pub as_of: u64,
    pub skipped: u64,
    pub rewrites: u64,
    /// Views of the bag that were replaced once it may have had rows.
    pub replaced: u64,
    /// Views that were right when their input had just had a large transaction.
    pub large: u64,
    /// Transactions that came while a view was being built, reads that its old definition served, and cancelled builds.
    pub interleaved: u64,
    pub served_by_old: u64,
    pub cancelled: u64,
    /// Reads of suspended views, views that were right again afterwards, and transactions that were refused.
    pub suspended: u64,
    pub revived: u64,
    pub refused: u64,
}

/// Makes a journal so long that a checkpoint is due.
pub fn padded(transaction: Transaction) -> Transaction {
    transaction.position("padding", " ".repeat(1 << 21)).position("padding", None::<i64>)
}

struct View {
    name: String,
    from: String,
    stages: Vec<Stage>,
    columns: Columns,
    is_lazy: bool,
    skips: bool,
    was_suspended: bool,
    /// The first is read only now and then, through a buffer of one event.
    replicas: Vec<Replica>,
}

pub struct Run<'a, H: Host> {
    engine: Engine<H>,
    start: &'a dyn Fn(EngineBuilder) -> Engine<H>,
    /// If the engine is durable.
    folder: Option<TempDir>,
    has_stream: bool,
    is_large: bool,
    is_sliced: bool,
    is_tight: bool,
    /// What every engine of the run is built from.
    builder: EngineBuilder,
    random: Generator,
    /// `t` is keyed and `b` is a bag.
    datasets: BTreeMap<String, Table>,
    views: Vec<View>,
    arrivals: i64,
    /// All that has been done, for the report of a failure.
    log: Vec<String>,
}

pub struct InOrder<'a>(pub &'a [(String, Val)]);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.iter().try_for_each(|(name, value)| match value {
            Val::List(items) => map.serialize_entry(name, items),
            _ => map.serialize_entry(name, &value.to_engine()),
        })?;
        map.end()
    }
}

impl<'a, H: Host + 'static> Run<'a, H> {
    pub fn new(
        seed: u64,
        Setup { has_stream, is_durable, is_large, is_sliced, is_tight }: Setup,
        start: &'a dyn Fn(EngineBuilder) -> Engine<H>,
    ) -> Self {
        let folder = is_durable.then(|| TempDir::new().unwrap());
        // Checkpoints come often, or else only with a padded transaction.
        let mut builder =
            Engine::builder().checkpoint_bytes(if seed.is_multiple_of(3) { 1 << 20 } else { 0 });
        if is_sliced {
            builder = builder.slice_rows(1);
        }
        if is_tight {
            let mut limits = Limits::default();
            limits.memory_bytes = 3_000 + 2_000 * (seed as usize % 8);
            builder = builder.limits(limits);
        }
        let engine = start(folder.iter().fold(builder.clone(), |builder, folder| builder.dir(folder.path())));
        let others = ["id", "n", "m", "l"].map(|name| (name, "any"));
        let declared = Vec::from_iter(DECLARED.into_iter().chain(others.into_iter().filter(|_| has_stream)));
        let columns = Vec::from_iter(declared.iter().map(|(name, ty)| format!("{name}: {ty}"))).join(", ");
        let common = format!("columns: {{{columns}}}, closed: {has_stream}");
        let document =
            format!("datasets: {{t: {{key: [id], {common}}}, b: {{keepRows: {}, {common}}}}}", !has_stream);
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
        let orders = [("g".into(), &["b", "unused"][..])].into();
        let empty = Table {
            columns: declared.iter().map(|(name, _)| (*name).into()).collect(),
            orders,
            ..Table::default()
        };
        let datasets = [("t".into(), empty.clone()), ("b".into(), empty)].into();
        Run {
            engine,
            start,
            folder,
            has_stream,
            is_large,
            is_sliced,
            is_tight,
            builder,
            random: Generator::new(seed, has_stream),
            datasets,
            views: Vec::new(),
            arrivals: 0,
            log: vec![format!("seed {seed}")],
        }
    }

    pub fn play(&mut self, coverage: &mut Coverage) {
        (0..if self.has_stream { 3 } else { 1 }).for_each(|_| self.add_view(coverage));
        if self.is_sliced {
            self.commit(0, coverage);
        }
        for step in 0..if self.is_large { 6 } else { 16 } {
            match self.random.rng.u32(..12) {
                _ if self.is_large && step % 2 == 1 => {
                    self.commit_many();
                    coverage.large += self.views.iter().filter(|view| view.from == "t").count() as u64;
                }
                0..=1 if self.views.len() < 3 && !self.has_stream => self.add_view(coverage),
                0..=2 if self.has_stream && !self.last_is_failed() => {
                    self.install(self.views.len() - 1, coverage)
                }
                2 if !self.has_stream => self.install(self.views.len() - 1, coverage),
                6..=8 if self.is_sliced && !self.has_stream => self.install(self.views.len() - 1, coverage),
                4..=5 if self.folder.is_some() => self.restart(coverage),
                3 if self.random.one_in(2) => self.change_subscribers(),
                3 if self.views.len() > 1 => self.engine.drop_view(&self.views.pop().unwrap().name).unwrap(),
                _ => self.commit(step, coverage),
            }
            self.check(coverage);
        }
        let defers = |view: &&View| {
            self.engine.explain(&view.name).unwrap().contains("only when a scalar could fail it")
        };
        coverage.deferring += self.views.iter().filter(defers).count() as u64;
        let stats = self.engine.stats().unwrap();
        coverage.arrangement_reads += stats
            .views
            .iter()
            .flat_map(|view| &view.stages)
            .map(|stage| stage.arrangement_reads)
            .sum::<u64>();
    }

    /// A view over a stream that has failed can be corrected, after which it has had two definitions.
    fn last_is_failed(&self) -> bool {
        !self.evaluate_all()[&self.views.last().unwrap().name].errors.is_empty()
    }

    fn restart(&mut self, coverage: &mut Coverage) {
        let stats = self.engine.stats().unwrap();
        coverage.rewrites += stats.storage.unwrap().rewrites;
        self.log.push("restart".into());
        // The old engine must have let go of the folder first.
        self.views.iter_mut().for_each(|view| view.replicas.clear());
        self.engine = (self.start)(Engine::builder());
        self.engine = (self.start)(self.builder.clone().dir(self.folder.as_ref().unwrap().path()));
        assert_eq!(self.engine.version().unwrap(), stats.version);
        self.change_subscribers();
    }

    /// Adds a view, or replaces the last.
    fn install(&mut self, at: usize, coverage: &mut Coverage) {
        let datasets =
            ["t", if self.has_stream { "b" } else { "t" }, "b"].map(|name| (name.into(), dataset_columns()));
        // A view that joins is not joined again, which could make too many rows.
        let is_small =
            |view: &&View| self.engine.explain(&view.name).is_ok_and(|plan| !plan.contains("every match"));
        let views =
            self.views[..at].iter().filter(is_small).map(|view| (view.name.clone(), view.columns.clone()));
        let inputs = Vec::from_iter(datasets.into_iter().chain(views.clone()).chain(views));
        let ((mut from, mut columns), mut stages) = (self.random.pick(&inputs), Vec::new());
        // Over a stream, a view can mostly only gain stages.
        let extended =
            self.views.get(at).filter(|old| self.has_stream && old.stages.len() < 6 && is_small(old));
        let extended = extended.filter(|_| !self.random.one_in(4));
        if let Some(old) = extended {
            (from, columns, stages) = (old.from.clone(), old.columns.clone(), old.stages.clone());
        }
        let inputs = Vec::from_iter(inputs.into_iter().filter(|(name, _)| !self.is_large || name == "b"));
        stages.extend(self.random.stages(&mut columns, &inputs));
        let (name, skips) =
            (format!("v{at}"), extended.map_or_else(|| self.random.one_in(4), |old| old.skips));
        let pipe = Vec::from_iter(stages.iter().map(Stage::document));
        let view = json!({"from": from, "pipe": pipe, "onError": skips.then_some("skip")});
        if self.has_impossible_types(&view) {
            return self.install(at, coverage);
        }
        let document = json!({"views": {&name: view}});
        self.log.push(document.to_string());
        let columns_before = self.columns_of(&name);
        let install = match self.engine.start_install(&Pipeline::from_yaml(&document.to_string()).unwrap()) {
            Err(refusal) if refusal.code() == Code::InUse && self.has_stream => {
                return self.log.push(refusal.to_string());
            }
            outcome => outcome.unwrap(),
        };
        coverage.replaced += u64::from(at < self.views.len() && self.arrivals > 0 && from == "b");
        if self.is_sliced && !self.disturb(&install, at, coverage) {
            return self.cancel(install, &name);
        }
        install.wait().unwrap();
        let mut replicas = self.views.split_off(at).pop().map_or(Vec::new(), |old| old.replicas);
        replicas.iter_mut().for_each(Replica::view_was_replaced);
        let columns_after = self.columns_of(&name);
        let has_gone = |column: &String| columns_before.contains(column) && !columns_after.contains(column);
        let (ended, replicas): (Vec<_>, Vec<_>) =
            replicas.into_iter().partition(|replica| replica.matches_null_in(has_gone));
        ended.iter().for_each(Replica::require_ended);
        let is_lazy = self.engine.explain(&name).unwrap().contains(" demand ");
        self.views.push(View { name, from, stages, columns, is_lazy, skips, was_suspended: false, replicas });
    }

    /// Commits while a view is being built, and reads any old one of its name. Returns false to have it cancelled.
    fn disturb(&mut self, install: &Install<H>, at: usize, coverage: &mut Coverage) -> bool {
        // Whether such a subscriber carries on depends on the columns that the old view had at the swap.
        if let Some(old) = self.views.get_mut(at) {
            old.replicas.retain(|replica| !replica.matches_null_in(|_| true));
        }
        let is_building = |install: &Install<H>| !install.wait_timeout(Duration::ZERO).unwrap();
        for _ in 0..8 {
            for _ in 0..self.random.rng.u32(..6) {
                is_building(install);
            }
            if !is_building(install) {
                break;
            }
            if at > 0 && at == self.views.len() && self.random.one_in(12) {
                coverage.cancelled += 1;
                return false;
            }
            let step = self.random.rng.usize(..12);
            self.commit(step, coverage);
            coverage.interleaved += 1;
            if at < self.views.len() && !self.is_tight && self.random.one_in(3) {
                let read =
                    self.engine.view(&self.views[at].name).unwrap().without_waiting().limit(2).snapshot();
                if is_building(install) && !read.as_ref().is_err_and(|error| error.code() == Code::Building) {
                    check_read(read, &self.evaluate_all()[&self.views[at].name], 0, 2);
                    coverage.served_by_old += 1;
                }
            }
        }
        true
    }

    /// Ends the install of a new view, which may have just finished, in one of the two ways that there are.
    fn cancel(&mut self, install: Install<H>, name: &str) {
        self.log.push("cancel".into());
        if self.random.rng.bool() {
            self.engine.drop_view(name).unwrap();
        }
        drop(install);
        while let Some(view) = self.engine.view_info(name).unwrap() {
            if view.building.is_none() {
                self.engine.drop_view(name).unwrap();
            }
        }
    }

    fn evaluate_all(&self) -> BTreeMap<String, Table> {
        let mut tables = self.datasets.clone();
        for view in &self.views {
            tables.insert(view.name.clone(), evaluate(&view.from, &view.stages, view.skips, &tables));
        }
        tables
    }

    /// Whether a view joins or compares types that can never be equal, which the evaluator does not know of.
    fn has_impossible_types(&self, view: &serde_json::Value) -> bool {
        let trial = json!({"views": {"trial": view}}).to_string();
        let start = |trial: &str| self.engine.start_install(&Pipeline::from_yaml(trial).unwrap());
        let install = start(&trial).or_else(|refusal| match refusal.code() {
            Code::InUse => start(&trial.replacen(r#""from""#, r#""start":"now","from""#, 1)),
            _ => Err(refusal),
        });
        if let Err(refusal) = &install {
            assert_eq!(refusal.code(), Code::WrongType, "{refusal}");
            return true;
        }
        let plan = self.engine.explain("trial").unwrap();
        self.engine.drop_view("trial").unwrap();
        plan.contains("can never")
    }

    fn columns_of(&self, view: &str) -> Vec<String> {
        let listed = self.engine.list().unwrap().views.into_iter().filter(|listed| listed.name == view);
        listed.flat_map(|view| view.columns).map(|column| column.name).collect()
    }

    fn add_view(&mut self, coverage: &mut Coverage) {
        self.install(self.views.len(), coverage);
        self.change_subscribers();
    }

    /// Has some of the last view's subscribers go, and others come.
    fn change_subscribers(&mut self) {
        let view = self.views.last_mut().unwrap();
        view.replicas.retain(|_| self.random.rng.bool());
        for buffer in [1, 100, 100].into_iter().take(self.random.rng.usize(..5)) {
            let (offset, limit) = self.random.pick(&[
                (0, usize::MAX),
                (0, usize::MAX),
                (0, 3),
                (2, 3),
                (3, usize::MAX),
                (1, 0),
            ]);
            let (values, positions) = (self.random.matching(&view.columns), self.random.rng.bool());
            let query = query(&self.engine, view, &values).offset(offset).limit(limit).buffer(buffer);
            self.log.push(format!("subscribe {query:?}"));
            let (query, resumes) =
                (if positions { query.positions() } else { query }, self.log.len().is_multiple_of(2));
            match if resumes { query.clone().resumable(None) } else { query.clone() }.subscribe() {
                Err(refusal) if matches!(refusal.code(), Code::UnknownColumn | Code::WrongType) => {}
                Err(refusal) if refusal.code() == Code::MemoryLimit && self.is_tight => {}
                outcome => {
                    let mut replica = Replica::new(outcome.unwrap(), offset, limit, positions, values);
                    replica.may_be_suspended = self.is_tight;
                    if resumes {
                        replica.resume =
                            Some(Box::new(move |last| query.clone().resumable(last).subscribe()));
                    }
                    view.replicas.push(replica)
                }
            }
        }
    }

    /// Gives `t` many more rows, or changes those.
    fn commit_many(&mut self) {
        let table = self.datasets.get_mut("t").unwrap();
        table.rows.retain(|row| row.get("id").compare(&Val::Int(100)).is_lt());
        let mut transaction = Transaction::new();
        for id in 100..2_300 {
            // No extreme value, of which so many rows would be sure to fail the view.
            let mut row = self.random.row(false);
            row.retain(|(name, value)| name != "m" && !value.is_extreme());
            row[0].1 = Val::Int(id);
            table.append(&row);
            transaction = transaction.insert("t", InOrder(&row));
        }
        self.log.push(format!("version {}, with many rows", self.engine.commit(transaction).unwrap()));
    }

    fn commit(&mut self, step: usize, coverage: &mut Coverage) {
        let before = self.is_tight.then(|| self.datasets.clone());
        let mut transaction = Transaction::new();
        let drains = self.random.one_in(20);
        for _ in 0..if drains { 60 } else { self.random.pick(&[1, 2, 4, 8, 16]) } {
            let name = self.random.pick(&["t", "t", "b"]);
            let op = if name == "b" && self.has_stream {
                Op::Insert
            } else if drains {
                Op::Delete
            } else {
                self.random.pick(&[Op::Insert, Op::Insert, Op::Insert, Op::Update, Op::Delete])
            };
            let (table, mut row) =
                (self.datasets.get_mut(name).unwrap(), self.random.row(step > 8 && !self.has_stream));
            if !table.rows.is_empty()
                && (drains || (name == "b" && (op != Op::Insert || self.random.one_in(4))))
            {
                row = self.random.pick(&table.rows).cells.into_iter().collect();
            }
            let op = if name == "b" && op == Op::Update { Op::Insert } else { op };
            if op == Op::Update {
                row.retain(|(column, _)| column == "id" || self.random.one_in(3));
            }
            self.log.push(format!("{op:?} {name} {row:?}"));
            self.arrivals += 1;
            table.change(op, &row, (name == "b").then_some(self.arrivals));
            transaction = match op {
                Op::Insert => transaction.insert(name, InOrder(&row)),
                Op::Update => transaction.update(name, InOrder(&row)),
                Op::Delete => transaction.delete(name, InOrder(&row)),
            };
        }
        if self.folder.is_some() && self.random.one_in(8) {
            transaction = padded(transaction);
        }
        match self.engine.commit(transaction) {
            Err(refusal) if refusal.code() == Code::MemoryLimit => {
                self.datasets = before.unwrap();
                self.log.push("refused".into());
                coverage.refused += 1;
            }
            outcome => self.log.push(format!("version {}", outcome.unwrap())),
        }
    }

    fn check(&mut self, coverage: &mut Coverage) {
        let mut tables = self.datasets.clone();
        for view in &mut self.views {
            let mut expected = evaluate(&view.from, &view.stages, view.skips, &tables);
            // A failing row keeps a stream's later rows from the later stages.
            expected.errors_are_open |= self.has_stream;
            coverage.failed += u64::from(!expected.errors.is_empty());
            if expected.errors.is_empty() && !expected.rows.is_empty() {
                coverage.with_rows += 1;
                coverage.linked += u64::from(view.stages.iter().any(|stage| matches!(stage, Stage::Link(_))));
                coverage.as_of += u64::from(
                    view.stages
                        .iter()
                        .any(|stage| matches!(stage, Stage::Link(link) if link.as_of.is_some())),
                );
                let function = |stage: &Stage| {
                    if let Stage::Window(window) = stage { Some(window.function) } else { None }
                };
                coverage.windows.extend(view.stages.iter().filter_map(function));
                coverage.features.extend(view.stages.iter().filter_map(Stage::feature));
            }
            // A read writes the cache back, so there must be stretches without one.
            if view.replicas.is_empty() || self.random.one_in(2) {
                let (offset, limit) = if self.random.one_in(10) { (1, 4) } else { (0, usize::MAX) };
                let values = self.random.matching(&view.columns);
                let (read, matched) = (
                    query(&self.engine, view, &values).offset(offset).limit(limit),
                    expected.matching(&values),
                );
                self.log.push(format!("read {read:?}"));
                let is_keyed = view.is_lazy && !values.is_empty();
                coverage.lazily_matched += u64::from(is_keyed && !matched.rows.is_empty());
                let snapshot = read.snapshot();
                coverage.skipped += u64::from(
                    view.skips && snapshot.as_ref().is_ok_and(|snapshot| snapshot.errors.count() > 0),
                );
                let is_suspended = snapshot.as_ref().is_err_and(|error| error.code() == Code::MemoryLimit);
                coverage.suspended += u64::from(is_suspended);
                coverage.revived += u64::from(view.was_suspended && snapshot.is_ok());
                view.was_suspended = is_suspended;
                match snapshot {
                    _ if is_suspended && self.is_tight => {}
                    Err(refusal) if refusal.code() == Code::UnknownColumn => {
                        assert!(values.iter().any(|(name, _)| !expected.columns.contains(name)))
                    }
                    Err(refusal) if refusal.code() == Code::WrongType => assert!(matched.rows.is_empty()),
                    // Errors in a group that it has not asked for do not show.
                    _ if is_keyed && !expected.errors.is_empty() => {}
                    snapshot => check_read(snapshot, &matched, offset, limit),
                }
            }
            let skips_the_slow_one = !self.random.one_in(4);
            view.replicas
                .iter_mut()
                .skip(skips_the_slow_one.into())
                .for_each(|replica| replica.check(&expected, view.is_lazy));
            tables.insert(view.name.clone(), expected);
        }
    }
}

impl<H: Host> Drop for Run<'_, H> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

fn query<H: Host + 'static>(engine: &Engine<H>, view: &View, values: &[(String, Val)]) -> Query<H> {
    values.iter().fold(engine.view(&view.name).unwrap(), |query, (name, value)| {
        query.matching(name, value.to_engine())
    })
}

/// A read must be identical to the evaluator's rows: in order, in type, and to the last bit.
pub fn check_read(
    read: tallyflow::Result<tallyflow::Snapshot>,
    expected: &Table,
    offset: usize,
    limit: usize,
) {
    let snapshot = match read {
        Ok(snapshot) => snapshot,
        Err(error) => {
            let errors = error.view_errors().unwrap().first();
            assert!(
                expected.errors_are_mixed
                    || expected.errors.first().is_some_and(|first| first.0 == errors[0].stage),
                "{error}"
            );
            let found: Vec<_> = errors.iter().map(|error| (error.stage, error.code.as_str())).collect();
            let shown = &expected.errors[..expected.errors.len().min(100)];
            let count = error.view_errors().unwrap().count() as usize;
            let are_as_expected = found == shown && count == expected.errors.len();
            assert!(expected.errors_are_open || are_as_expected, "{errors:?}\n{:?}", expected.errors);
            return;
        }
    };
    assert_eq!(expected.errors, []);
    assert!(
        snapshot.columns.iter().map(|column| &column.name).eq(&expected.columns),
        "{:?}",
        snapshot.columns
    );
    let found: Vec<Vec<_>> =
        snapshot.rows.iter().map(|row| row.values().map(Val::from_engine).collect()).collect();
    let window = expected.rows.iter().skip(offset).take(limit);
    let wanted: Vec<Vec<_>> =
        window.map(|row| expected.columns.iter().map(|name| row.get(name)).collect()).collect();
    assert_eq!(format!("{found:?}"), format!("{wanted:?}"));
    for (value, column) in found.iter().flat_map(|row| row.iter().zip(&snapshot.columns)) {
        let fits = match (value, column.ty) {
            (Val::Dec(_, scale), Type::Decimal(declared)) => *scale == u32::from(declared),
            (Val::Null, _) | (_, Type::Any) | (Val::Bool(_), Type::Bool) | (Val::Int(_), Type::Int) => true,
            (value, ty) => matches!(
                (value, ty),
                (Val::Float(_), Type::Float) | (Val::Text(_), Type::Text) | (Val::List(_), Type::Json)
            ),
        };
        assert!(fits, "{value:?} in {column:?}");
    }
}
