//! Tells a story to several engines, which are stopped and opened again in different ways after each of its steps.

use std::path::Path;

use tallyflow::{Code, Engine, Pipeline, Transaction};
use tempfile::{TempDir, tempdir};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Running,
    /// With every long job done a row at a time.
    Sliced,
    /// It has only its journal, as after a crash.
    Replayed,
    /// It takes a checkpoint as it stops, and is opened with the same workers, or with others.
    Loaded,
    Resharded,
    /// It takes one at every other stop, so that it has both.
    Mixed,
}

pub struct Story {
    way: Way,
    folder: TempDir,
    steps: usize,
    engine: Option<Engine>,
}

/// Runs it in every way.
pub fn tell(story: impl Fn(&mut Story)) {
    for way in [Way::Running, Way::Sliced, Way::Replayed, Way::Loaded, Way::Resharded, Way::Mixed] {
        println!("{way:?}");
        let folder = tempdir().unwrap();
        story(&mut Story { way, steps: 0, engine: Some(open(folder.path(), way, 0)), folder });
    }
}

fn open(folder: &Path, way: Way, steps: usize) -> Engine {
    let builder = Engine::builder().dir(folder);
    let builder = match way {
        Way::Running => builder,
        Way::Sliced => builder.slice_rows(1).workers(2).checkpoint_bytes(0),
        Way::Replayed => builder.workers(1 + steps % 2),
        Way::Loaded => builder.checkpoint_bytes(0),
        Way::Resharded => builder.workers(1 + steps % 3).checkpoint_bytes(0),
        Way::Mixed => builder.checkpoint_bytes(if steps % 3 == 1 { 0 } else { 1 << 30 }),
    };
    builder.build().unwrap()
}

impl Story {
    pub fn engine(&self) -> &Engine {
        self.engine.as_ref().unwrap()
    }

    fn end_step(&mut self) -> &mut Story {
        self.steps += 1;
        if self.way == Way::Replayed || self.way == Way::Mixed && self.steps % 3 != 2 {
            let copy = tempdir().unwrap();
            self.engine.take().unwrap().backup().unwrap().write_to(copy.path()).unwrap();
            self.folder = copy;
        }
        if !matches!(self.way, Way::Running | Way::Sliced) {
            self.engine = None;
            self.engine = Some(open(self.folder.path(), self.way, self.steps));
        }
        self
    }

    #[track_caller]
    pub fn install(&mut self, document: &str) -> &mut Story {
        self.engine().install(&Pipeline::from_yaml(document).unwrap()).unwrap();
        self.end_step()
    }

    #[track_caller]
    pub fn refuses(&mut self, document: &str, code: Code, words: &str) -> &mut Story {
        let error =
            Pipeline::from_yaml(document).and_then(|pipeline| self.engine().install(&pipeline)).unwrap_err();
        assert!(error.code() == code && error.to_string().contains(words), "{error:?}");
        self
    }

    #[track_caller]
    pub fn sql(&mut self, statement: &str) -> &mut Story {
        self.engine().sql(statement, &[]).unwrap();
        self.end_step()
    }

    /// Inserts a JSON list of rows.
    #[track_caller]
    pub fn insert(&mut self, dataset: &str, rows: serde_json::Value) -> &mut Story {
        let rows = rows.as_array().unwrap();
        self.commit(rows.iter().fold(Transaction::new(), |all, row| all.insert(dataset, row)))
    }

    #[track_caller]
    pub fn commit(&mut self, transaction: Transaction) -> &mut Story {
        self.engine().commit(transaction).unwrap();
        self.end_step()
    }

    /// Requires a view's values, such as `a 1; b 2`, or its first error's code.
    #[track_caller]
    pub fn shows(&mut self, view: &str, wanted: &str) -> &mut Story {
        let found = match self.engine().view(view).unwrap().snapshot() {
            Ok(snapshot) => lines(&snapshot.rows),
            Err(error) => format!("error {}", error.view_errors().unwrap().first()[0].code),
        };
        assert_eq!(found, wanted);
        self
    }

    /// Requires all the values that a final view has ever sent.
    #[track_caller]
    pub fn has_sent(&mut self, view: &str, wanted: &str) -> &mut Story {
        let events =
            Vec::from_iter(self.engine().view(view).unwrap().after(0).subscribe().unwrap().try_iter());
        assert_eq!(lines(events.iter().flat_map(|event| event.changes()).map(|change| change.row())), wanted);
        self
    }
}

fn lines<'a>(rows: impl IntoIterator<Item = &'a tallyflow::Row>) -> String {
    let line = |row: &tallyflow::Row| Vec::from_iter(row.values().map(|value| value.to_string())).join(" ");
    Vec::from_iter(rows.into_iter().map(line)).join("; ")
}
