//! Random views on a simulated disk, which loses power, fills up and fails calls, under a process that may be killed.
//!
//! Whatever happens, the folder must open with all that was acknowledged or has been read, and every view must equal the
//! evaluator's. What was under way at the time must be there whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Code, Engine, EngineBuilder, Host, Inline, Pipeline, Result, Transaction, Value};

use crate::disk::{Disk, Fault, Site};
use crate::generate::{DECLARED, Generator, dataset_columns};
use crate::oracle::{Op, Stage, Table, evaluate};
use crate::run::{InOrder, check_read};
use crate::seeds;

#[test]
fn nothing_that_was_acknowledged_is_lost() {
    let mut coverage = Coverage::default();
    for seed in seeds(0..150) {
        if seed.is_multiple_of(8) {
            Run::new(seed, None, |builder| builder.workers(2).build()).play(&mut coverage);
        } else {
            Run::new(seed, None, EngineBuilder::build_inline).play(&mut coverage);
        }
    }
    println!("{coverage:?}");
    assert!(coverage.losses > 800 && coverage.refusals > 20 && coverage.with_rows > 1_000, "{coverage:?}");
}

#[test]
fn something_is_lost_without_any_one_of_the_syncs() {
    let play = |seed, ignored| {
        let mut coverage = Coverage::default();
        Run::new(seed, ignored, EngineBuilder::build_inline).play(&mut coverage);
        coverage.syncs
    };
    let sites = BTreeSet::from_iter((0..30).flat_map(|seed| play(seed, None)));
    assert_eq!(sites.len(), 12, "{sites:#?}");
    for site in sites {
        assert!(
            (0..300).any(|seed| catch_unwind(|| play(seed, Some(site))).is_err()),
            "{site} is not needed"
        );
    }
}

#[test]
fn format_1_loses_nothing_wherever_its_migration_is_cut_short() {
    let folder = Path::new("/data");
    let open = |disk: &Disk| {
        Engine::builder().checkpoint_bytes(0).dir_on(Arc::new(disk.clone()), folder).build_inline()
    };
    let old_disk = || {
        let disk = Disk::default();
        disk.state().put(&journal(folder), include_bytes!("../durable/format-1.journal").to_vec());
        disk
    };
    let contents = |engine: Engine<Inline>| {
        engine.commit(Transaction::new().end_streams()).unwrap();
        let sent = Vec::from_iter(engine.view("totals").unwrap().after(0).subscribe().unwrap().try_iter());
        let rows =
            ["things", "notes", "recent"].map(|view| engine.view(view).unwrap().snapshot().unwrap().rows);
        format!("{:?} {rows:?}", Vec::from_iter(sent.iter().map(ToString::to_string)))
    };
    let wanted = contents(open(&old_disk()).unwrap());
    let mut rng = Rng::with_seed(1);
    for calls in (0..).flat_map(|calls| [calls; 4]) {
        let disk = old_disk();
        disk.state().fuse = Some((calls, Fault::EveryCall));
        drop(open(&disk));
        let (left, _) = disk.state().fuse.take().unwrap();
        disk.state().lose_power(&mut rng);
        assert_eq!(contents(open(&disk).unwrap()), wanted, "after {calls} calls");
        if left > 0 {
            return assert!(calls > 30, "{calls}");
        }
    }
}

#[derive(Debug, Default)]
struct Coverage {
    losses: u64,
    /// Transactions for which there was no room, and views that were right and had rows.
    refusals: u64,
    with_rows: u64,
    syncs: BTreeSet<Site>,
}

/// What the engine must have after some steps.
#[derive(Clone, Default)]
struct World {
    version: u64,
    arrivals: i64,
    datasets: BTreeMap<String, Table>,
    /// Each view's input and stages. That of number 0 is called `v0`.
    views: Vec<(String, Arc<Vec<Stage>>)>,
}

struct Run<H: Host> {
    random: Generator,
    disk: Disk,
    folder: PathBuf,
    start: fn(EngineBuilder) -> Result<Engine<H>>,
    /// Whether `b` has `keepRows: false`, and so the views all come first.
    has_stream: bool,
    declarations: Pipeline,
    world: World,
    log: Vec<String>,
}

fn journal(folder: &Path) -> PathBuf {
    folder.join("tallyflow.journal")
}

impl<H: Host + 'static> Run<H> {
    fn new(seed: u64, ignored: Option<Site>, start: fn(EngineBuilder) -> Result<Engine<H>>) -> Self {
        let has_stream = seed % 2 == 1;
        let declared = DECLARED.into_iter().chain(["id", "n", "m", "l"].map(|name| (name, "any")));
        let columns = Vec::from_iter(declared.clone().map(|(name, ty)| format!("{name}: {ty}"))).join(", ");
        let common = format!("columns: {{{columns}}}, closed: true");
        let document =
            format!("datasets: {{t: {{key: id, {common}}}, b: {{keepRows: {}, {common}}}}}", !has_stream);
        let empty = Table {
            columns: declared.map(|(name, _)| name.into()).collect(),
            orders: [("g".into(), &["b", "unused"][..])].into(),
            ..Table::default()
        };
        let disk = Disk::default();
        disk.state().ignored = ignored;
        Run {
            random: Generator::new(seed, true),
            disk,
            folder: "/home/data".into(),
            start,
            has_stream,
            declarations: Pipeline::from_yaml(&document).unwrap(),
            world: World {
                datasets: [("t".into(), empty.clone()), ("b".into(), empty)].into(),
                ..World::default()
            },
            log: vec![format!("seed {seed}")],
        }
    }

    fn play(&mut self, coverage: &mut Coverage) {
        let mut doubtful = None;
        for _ in 0..10 {
            let engine = self.open(coverage);
            if let Some(next) = doubtful.take().filter(|next| has_reached(&engine, next)) {
                self.world = next;
            }
            self.check(&engine, coverage);

            self.light_fuse(60);
            if self.random.one_in(5) {
                let state = &mut *self.disk.state();
                state.capacity = Some(state.used() + self.random.rng.usize(..30_000));
            }
            for _ in 0..self.random.rng.u32(..12) {
                let (next, outcome) = self.step(&engine);
                self.log.push(format!("{outcome:?}"));
                match outcome.map_err(|error| error.code()) {
                    Ok(()) => self.world = next,
                    Err(Code::DiskFull) => coverage.refusals += 1,
                    Err(code) => {
                        assert_eq!(code, Code::Storage);
                        doubtful = Some(next);
                        break;
                    }
                }
            }
            self.end(engine, doubtful.is_none(), coverage);
        }
        coverage.syncs.append(&mut self.disk.state().syncs);
    }

    fn light_fuse(&mut self, most_calls: u32) {
        let fault = self.random.pick(&[Fault::OneCall, Fault::EveryCall, Fault::EveryCall]);
        let state = &mut *self.disk.state();
        state.fuse = Some((self.random.rng.u32(..most_calls), fault));
        state.is_blown_by_renaming = self.random.one_in(3);
    }

    /// Opens the folder, after any number of tries that fail.
    fn open(&mut self, coverage: &mut Coverage) -> Engine<H> {
        loop {
            let is_disturbed = self.random.one_in(4);
            if is_disturbed {
                self.light_fuse(30);
            }
            let mut builder = Engine::builder().checkpoint_bytes(self.random.pick(&[0, 0, 0, 1 << 20]));
            if self.random.one_in(3) {
                builder = builder.slice_rows(4);
            }
            let outcome = (self.start)(builder.dir_on(Arc::new(self.disk.clone()), &self.folder));
            self.disk.state().fuse = None;
            match outcome {
                Ok(engine) => return engine,
                Err(error) => assert!(is_disturbed && error.code() == Code::Storage, "{error}"),
            }
            self.maybe_lose_power(coverage);
        }
    }

    /// Stops or kills an engine. If nothing is in doubt, it may go on from a backup, or from a repair.
    fn end(&mut self, engine: Engine<H>, is_certain: bool, coverage: &mut Coverage) {
        self.disk.state().capacity = None;
        if is_certain && self.random.one_in(8) {
            let copy = PathBuf::from(format!("/copies/{}", self.log.len()));
            if engine.backup().and_then(|backup| backup.write_to(&copy)).is_ok() {
                self.folder = copy;
            }
        }
        if !self.random.one_in(3) {
            self.disk.state().fuse = Some((0, Fault::EveryCall));
        }
        drop(engine);
        self.disk.state().fuse = None;
        self.maybe_lose_power(coverage);
        if is_certain && self.random.one_in(8) {
            self.damage_and_repair();
        }
    }

    fn maybe_lose_power(&mut self, coverage: &mut Coverage) {
        if !self.random.one_in(3) {
            self.log.push("loss of power".into());
            self.disk.state().lose_power(&mut self.random.rng);
            coverage.losses += 1;
        }
    }

    /// Adds one transaction, flips its last bit, and has the repair followed by a loss of power.
    fn damage_and_repair(&mut self) {
        let (files, path) = (Arc::new(self.disk.clone()), journal(&self.folder));
        let engine = Engine::builder().dir_on(files.clone(), &self.folder).build_inline().unwrap();
        engine.commit(Transaction::new().position("doomed", 1)).unwrap();
        let mut backup = engine.backup().unwrap().into_files();
        self.disk.state().fuse = Some((0, Fault::EveryCall));
        drop(engine);
        self.disk.state().fuse = None;
        let mut bytes = Vec::new();
        std::io::copy(backup.last_mut().unwrap(), &mut bytes).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        self.disk.state().put(&path, bytes.clone());

        let repair = tallyflow::repair_on(files, &self.folder).unwrap();
        self.log.push(format!("{repair:?}"));
        let state = &mut *self.disk.state();
        state.lose_power(&mut self.random.rng);
        assert_eq!(repair.version, self.world.version);
        assert!(
            [state.bytes(&path).unwrap(), state.bytes(&repair.set_aside.unwrap()).unwrap()].concat()[64..]
                == bytes[64..]
        );
    }

    /// Tries one change, and returns the world that it would make.
    fn step(&mut self, engine: &Engine<H>) -> (World, Result<()>) {
        let mut next = self.world.clone();
        let may_add_view = next.views.len() < 4 && (next.version == 0 || !self.has_stream);
        let outcome = if may_add_view && (next.views.len() < 2 || self.random.one_in(6)) {
            let pipeline = self.add_view(&mut next);
            engine.install(&self.declarations).and_then(|()| engine.install(&pipeline))
        } else if next.views.len() > 2 && self.random.one_in(12) {
            next.views.pop();
            engine.drop_view(&format!("v{}", next.views.len()))
        } else {
            engine.commit(self.transaction(&mut next)).map(|version| assert_eq!(version, next.version))
        };
        (next, outcome)
    }

    fn add_view(&mut self, world: &mut World) -> Pipeline {
        let inputs = ["t", "b"].map(|name| (name.to_owned(), dataset_columns()));
        let name = format!("v{}", world.views.len());
        loop {
            let (from, mut columns) = self.random.pick(&inputs);
            let stages = self.random.stages(&mut columns, &inputs);
            let view = json!({"from": from, "pipe": Vec::from_iter(stages.iter().map(Stage::document))});
            let pipeline = Pipeline::from_yaml(&json!({"views": {&name: view}}).to_string()).unwrap();
            // The evaluator does not know of types that can never be equal.
            let trial = Engine::builder().build_inline().unwrap();
            trial.install(&self.declarations).unwrap();
            if trial.install(&pipeline).is_ok() && !trial.explain(&name).unwrap().contains("can never") {
                self.log.push(format!("{name}: {view}"));
                world.views.push((from, Arc::new(stages)));
                return pipeline;
            }
        }
    }

    fn transaction(&mut self, world: &mut World) -> Transaction {
        world.version += 1;
        let mut transaction = Transaction::new().position("writer", world.version as i64);
        for _ in 0..self.random.pick(&[1, 2, 5]) {
            let (name, op) = self.random.pick(&[
                ("b", Op::Insert),
                ("t", Op::Insert),
                ("t", Op::Insert),
                ("t", Op::Delete),
            ]);
            let row = self.random.row(false);
            self.log.push(format!("{op:?} {name} {row:?}"));
            world.arrivals += 1;
            world.datasets.get_mut(name).unwrap().change(op, &row, (name == "b").then_some(world.arrivals));
            transaction = match op {
                Op::Insert => transaction.insert(name, InOrder(&row)),
                _ => transaction.delete(name, InOrder(&row)),
            };
        }
        transaction
    }

    fn check(&self, engine: &Engine<H>, coverage: &mut Coverage) {
        let world = &self.world;
        assert!(has_reached(engine, world), "{:?} is not at version {}", engine.list(), world.version);
        let position = (world.version > 0).then_some(Value::Int(world.version as i64));
        assert_eq!(engine.position("writer").unwrap(), position);
        for (number, (from, stages)) in world.views.iter().enumerate() {
            let mut expected = evaluate(from, stages, false, &world.datasets);
            // A failing row keeps a stream's later rows from the later stages.
            expected.errors_are_open |= self.has_stream;
            coverage.with_rows += u64::from(expected.errors.is_empty() && !expected.rows.is_empty());
            check_read(engine.view(&format!("v{number}")).unwrap().snapshot(), &expected, 0, usize::MAX);
        }
    }
}

fn has_reached<H: Host>(engine: &Engine<H>, world: &World) -> bool {
    (engine.version().unwrap(), engine.list().unwrap().views.len()) == (world.version, world.views.len())
}

impl<H: Host> Drop for Run<H> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.disk.state().ignored.is_none() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}
