//! Loading a file, reading a document once, and following one.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tallyflow::source::{Following, Notice};
use tallyflow::{Cancel, Engine, Pipeline, Snapshot, Transaction};
use tallyflow_sources::{File, register};

pub type Outcome = Result<String, String>;

/// The rows as JSON, a line each.
pub fn lines(snapshot: &Snapshot) -> String {
    Vec::from_iter(snapshot.rows.iter().map(ToString::to_string)).join("\n")
}

pub fn load_with(
    declaration: &str,
    name: &str,
    bytes: impl AsRef<[u8]>,
    options: &[(&str, &str)],
) -> Outcome {
    let run = || -> Result<String, Box<dyn std::error::Error>> {
        let pipeline = Pipeline::from_yaml(&format!("{{datasets: {{t: {{{declaration}}}}}, from: t}}"))?;
        let (mut data, file) = (Transaction::new(), File::read(name, bytes.as_ref())?);
        options
            .iter()
            .try_fold(file, |file, (key, value)| file.option(key, value))?
            .load(&pipeline, "t", &mut data)?;
        Ok(lines(&Engine::builder().run_once(&pipeline, "main", data, &Cancel::new())?))
    };
    run().map_err(|error| error.to_string())
}

pub fn load(declaration: &str, name: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    load_with(declaration, name, bytes, &[])
}

/// What loading a file warns of, a line each.
pub fn warnings(declaration: &str, name: &str, bytes: impl AsRef<[u8]>) -> String {
    let pipeline = Pipeline::from_yaml(&format!("{{datasets: {{t: {{{declaration}}}}}, from: t}}")).unwrap();
    let file = File::read(name, bytes.as_ref()).unwrap();
    file.load(&pipeline, "t", &mut Transaction::new()).unwrap().join("\n")
}

pub fn once(document: &str) -> Outcome {
    let run = || {
        register(Engine::builder()).run_once(
            &Pipeline::from_yaml(document)?,
            "main",
            Transaction::new(),
            &Cancel::new(),
        )
    };
    run().map(|snapshot| lines(&snapshot)).map_err(|error| error.to_string())
}

/// Changes a few bytes of a sample, often to ones that mean something.
pub fn damage(sample: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.u32(1..3) {
        let (at, noise) = (rng.usize(..bytes.len() - 2), rng.u8(..));
        let byte =
            rng.choice(b"\"\\,;:/{}[]\r\n.-e09 \xff".iter().copied().chain([noise; 4]).collect::<Vec<_>>());
        bytes.splice(at..at + rng.usize(..3), byte);
    }
    bytes
}

/// Waits for something to be as it should.
#[track_caller]
pub fn eventually<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(
    mut look: impl FnMut() -> T,
    expected: U,
) {
    let start = Instant::now();
    // What was seen is what is judged. A second look could fall in a source's next change, such as a new snapshot.
    let mut seen = look();
    while seen != expected && start.elapsed() < Duration::from_secs(40) {
        std::thread::sleep(Duration::from_millis(10));
        seen = look();
    }
    assert_eq!(seen, expected);
}

/// An engine that follows a document's sources.
pub struct Live {
    pub following: Following,
    pub engine: Engine,
    notices: Arc<Mutex<String>>,
}

impl Live {
    pub fn start(document: &str, store: Option<&Path>) -> Result<Live, String> {
        let start = || -> tallyflow::Result<Live> {
            let (pipeline, builder) = (Pipeline::from_yaml(document)?, register(Engine::builder()));
            let engine = store.into_iter().fold(builder, |builder, folder| builder.dir(folder)).build()?;
            engine.install(&pipeline)?;
            let notices = Arc::<Mutex<String>>::default();
            let heard = Arc::clone(&notices);
            let following = engine.intake(&pipeline).on_notice(move |notice| {
                *heard.lock().unwrap() += &match notice {
                    Notice::Warning(message) => format!("warning: {message}\n"),
                    Notice::Skipped { message, count, .. } => format!("skipped {count}: {message}\n"),
                    Notice::Stopped(error) => format!("stopped: {error}\n"),
                    _ => String::new(),
                };
            });
            Ok(Live { following: following.follow(Transaction::new())?, engine, notices })
        };
        start().map_err(|error| error.to_string())
    }

    /// The values of `main`, with commas between those of a row and spaces between the rows.
    pub fn rows(&self) -> String {
        let rows = self.engine.view("main").unwrap().snapshot().unwrap().rows;
        let rows =
            rows.iter().map(|row| Vec::from_iter(row.values().map(|value| value.to_string())).join(","));
        Vec::from_iter(rows).join(" ")
    }

    #[track_caller]
    pub fn becomes(&self, rows: &str) {
        eventually(
            || {
                if self.following.is_running() || self.rows() == rows {
                    self.rows()
                } else {
                    panic!("{}", self.notices())
                }
            },
            rows,
        );
    }

    pub fn notices(&self) -> String {
        self.notices.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        eventually(|| Some(self.notices()).filter(|notices| !notices.contains(words)), None);
    }
}
