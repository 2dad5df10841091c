//! One seed's queries and transactions, with PostgreSQL's answer to each query at each version.

use fastrand::Rng;
use tallyflow::Engine;

use super::data;
use super::generator::Generator;
use super::queries::Query;
use crate::answers::{Cell, Expected};
use crate::reference::Reference;
use crate::subject::{Rows, Subject};
use crate::tables::{Changes, Table};

const QUERIES: usize = 10;
/// The tables are empty at version 0, are filled at version 1, and then change at random.
const VERSIONS: usize = 10;

pub struct Trial {
    seed: u64,
    pub cases: Vec<Case>,
    versions: Vec<Version>,
}

pub struct Case {
    pub query: Query,
    /// The version at which it becomes a view.
    installed_at: usize,
    /// The version at which it is also run once, if any.
    run_at: Option<usize>,
    /// PostgreSQL's, at each version.
    pub answers: Vec<Vec<Vec<Cell>>>,
}

struct Version {
    /// What led to it.
    changes: Changes,
    /// For each table, its name and the SQL that makes it as it then is.
    dumps: Vec<(String, String)>,
}

/// How a seed's queries are run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Manner {
    Plain,
    InSlices,
    Watched,
    Reopened,
}

pub struct Failure {
    pub sql: String,
    pub report: String,
}

impl Trial {
    /// A query that PostgreSQL refuses is the generator's mistake. It is added to `failures`, and left out.
    pub fn generate(seed: u64, reference: &mut Reference, failures: &mut Vec<Failure>) -> Trial {
        let mut rng = Rng::with_seed(seed);
        let mut tables = data::tables();
        let mut trial = Trial { seed, cases: Vec::new(), versions: Vec::new() };
        for _ in 0..QUERIES {
            trial.cases.push(Case {
                query: Generator::new(&tables, rng.fork()).outermost_query(),
                installed_at: if rng.bool() { 0 } else { rng.usize(1..4) },
                run_at: rng.bool().then(|| rng.usize(1..VERSIONS)),
                answers: Vec::new(),
            });
        }
        for table in &tables {
            reference.run(&format!("drop table if exists {}; {}", table.name, table.definition()));
        }
        for version in 0..VERSIONS {
            let changes = match version {
                0 => Changes::default(),
                1 => data::fill(&mut tables, &mut rng),
                _ => data::change(&mut tables, &mut rng),
            };
            reference.run(&changes.sql);
            let dumps = tables.iter().map(|table| (table.name.clone(), table.dump())).collect();
            trial.versions.push(Version { changes, dumps });
            for mut case in std::mem::take(&mut trial.cases) {
                match reference.query(&case.query.sql) {
                    Ok(rows) => {
                        case.answers.push(rows);
                        trial.cases.push(case);
                    }
                    Err(problem) => failures.push(trial.failure(&case, version, &problem)),
                }
            }
        }
        trial
    }

    /// Runs the queries together in one engine, and gives the first failure of each.
    pub fn run(&self) -> Vec<Failure> {
        let together = self.replay(&Vec::from_iter(&self.cases));
        // One query can bring down the engine under the rest, so each is tried alone.
        let mut alone = Vec::new();
        for failure in &together {
            let case = self.cases.iter().find(|case| case.query.sql == failure.sql).unwrap();
            alone.extend(self.replay(&[case]));
        }
        if !alone.is_empty() {
            return alone;
        }
        let note = "\nIt fails only beside the other views of its seed.";
        together.into_iter().map(|failure| Failure { report: failure.report + note, ..failure }).collect()
    }

    /// With 0, the engine is inline.
    fn workers(&self) -> usize {
        [0, 1, 3][(self.seed % 3) as usize]
    }

    fn manner(&self) -> Manner {
        [Manner::Plain, Manner::InSlices, Manner::Watched, Manner::Reopened][(self.seed % 4) as usize]
    }

    fn replay(&self, cases: &[&Case]) -> Vec<Failure> {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let builder = match self.manner() {
                Manner::InSlices => Engine::builder().slice_rows(2),
                Manner::Reopened => Engine::builder().dir(folder.path()).checkpoint_bytes(1),
                Manner::Plain | Manner::Watched => Engine::builder(),
            };
            Subject::built(builder, self.workers())
        };
        let mut subject = open();
        let mut subscriptions = Vec::new();
        for definition in data::tables().iter().map(Table::definition) {
            subject.sql(&definition).unwrap();
        }
        let mut failures = Vec::new();
        let mut sound = Vec::from_iter(cases.iter().enumerate());
        for (version, Version { changes, .. }) in self.versions.iter().enumerate() {
            if self.manner() == Manner::Reopened && version % 4 == 3 {
                drop(subject);
                subject = open();
            }
            let commit = if version == 0 { Ok(()) } else { subject.commit(changes) };
            for (index, case) in std::mem::take(&mut sound) {
                let check = |()| match self.manner() {
                    // Each subscription is kept, so that the next snapshot is of rows that have followed the changes.
                    Manner::Watched if version >= case.installed_at => {
                        let (subscription, rows) = subject.watch(&case.query.sql)?;
                        subscriptions.push(subscription);
                        case.compare("Watched", version, Ok(rows))
                    }
                    _ => case.check(&subject, &format!("v{index}"), version),
                };
                match commit.clone().and_then(check) {
                    Ok(()) => sound.push((index, case)),
                    Err(problem) => failures.push(self.failure(case, version, &problem)),
                }
            }
        }
        failures
    }

    fn failure(&self, case: &Case, version: usize, problem: &str) -> Failure {
        let sql = case.query.sql.clone();
        let mut report = format!(
            "-- seed {}, version {version}, {} workers, {:?}, a view since version {}\n",
            self.seed,
            self.workers(),
            self.manner(),
            case.installed_at
        );
        for (table, dump) in &self.versions[version].dumps {
            if sql.contains(&format!("{table} as ")) {
                report += dump;
            }
        }
        report += &format!("{sql};\n");
        if version > case.installed_at.max(1) {
            for statement in self.versions[version].changes.sql.lines() {
                report += &format!("-- just before: {statement}\n");
            }
        }
        Failure { sql, report: report + problem }
    }
}

impl Case {
    fn compare(&self, how: &str, version: usize, rows: Result<Rows, String>) -> Result<(), String> {
        let ordered_columns = &self.query.ordered_columns;
        let expected = Expected { rows: &self.answers[version], ordered_columns, limit: None };
        rows.and_then(|rows| expected.check(&rows)).map_err(|problem| format!("{how}: {problem}"))
    }

    fn check(&self, subject: &Subject, view: &str, version: usize) -> Result<(), String> {
        if version == self.installed_at {
            subject.install(view, &self.query.sql).map_err(|problem| format!("Installed: {problem}"))?;
        }
        if version >= self.installed_at {
            self.compare("As a view", version, subject.read(view))?;
        }
        if self.run_at == Some(version) {
            self.compare("Run once", version, subject.sql(&self.query.sql))?;
        }
        Ok(())
    }
}
