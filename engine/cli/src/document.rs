//! A pipeline's file, and mistakes shown on their lines of it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use tallyflow::source::Intake;
use tallyflow::{Engine, EngineBuilder, Error, Host, Pipeline};

use crate::limits::Limits;
use crate::screen;
use crate::stop::Stop;

pub struct Document {
    pub path: PathBuf,
    pub pipeline: Pipeline,
    pub limits: tallyflow::Limits,
}

impl Document {
    pub fn open(path: &Path, limits: &Limits) -> Result<Document, Stop> {
        let limits = limits.engine();
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the refusal.
        let read = File::open(path).and_then(|file| {
            file.take((limits.document_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)
        });
        read.map_err(|error| Stop::refused(format_args!("{}: {error}", path.display())))?;
        if bytes.len() <= limits.document_bytes && str::from_utf8(&bytes).is_err() {
            return Err(Stop::refused(format_args!(
                "{}: this is not UTF-8 text; save the file as UTF-8",
                path.display()
            )));
        }
        let text = String::from_utf8_lossy(&bytes);
        match Pipeline::from_yaml_with(&text, &limits) {
            Ok(pipeline) => Ok(Document { path: path.into(), pipeline, limits }),
            Err(error) => Err(Stop::Mistake(report(Level::ERROR, &error, None, path, &text))),
        }
    }

    pub fn install(&self, engine: &Engine<impl Host>) -> Result<(), Stop> {
        engine.install(&self.pipeline).map_err(|error| self.refusal(&error, None))
    }

    pub fn refusal(&self, error: &Error, help: Option<&str>) -> Stop {
        Stop::Mistake(report(Level::ERROR, error, help, &self.path, &self.pipeline.to_string()))
    }

    pub fn warning(&self, error: &Error, help: &str) -> String {
        report(Level::WARNING, error, Some(help), &self.path, &self.pipeline.to_string())
    }

    /// An engine with every source, and these limits.
    pub fn builder(&self) -> EngineBuilder {
        tallyflow_sources::register(Engine::builder()).limits(self.limits)
    }

    /// Its sources, whose paths are relative to it.
    pub fn intake<'a, H: Host>(&'a self, engine: &'a Engine<H>) -> Intake<'a, H> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        engine.intake(&self.pipeline).relative_to(folder).on_notice(|notice| drop(screen::notice(notice)))
    }
}

/// The text with each password in an address as stars, byte for byte, so that places in it stay as they were.
fn masked(text: &str) -> String {
    let mut masked = text.to_owned();
    for (at, marker) in text.match_indices("://").chain(text.match_indices("password=")) {
        let (start, rest) = (at + marker.len(), &text[at + marker.len()..]);
        let word = rest.split_whitespace().next().filter(|word| rest.starts_with(word)).unwrap_or_default();
        let secret = match marker {
            "://" => word.rfind('@').and_then(|end| Some(word[..end].find(':')? + 1..end)),
            _ => Some(
                0..rest
                    .strip_prefix('\'')
                    .and_then(|quoted| quoted.find(['\'', '\n']))
                    .map_or(word.len(), |end| end + 1),
            ),
        };
        if let Some(secret) = secret {
            masked.replace_range(start + secret.start..start + secret.end, &"*".repeat(secret.len()));
        }
    }
    masked
}

fn report(level: Level<'_>, error: &Error, help: Option<&str>, path: &Path, text: &str) -> String {
    let path = path.display().to_string();
    let message: String =
        if error.span().is_some() { error.message().into() } else { format!("{path}: {error}") };
    let snippet = error
        .span()
        .map(|span| Snippet::source(masked(text)).path(&path).annotation(AnnotationKind::Primary.span(span)));
    let title = level.primary_title(screen::printable_lines(&message)).id(error.code().as_str());
    let group = title.elements(snippet).elements(help.map(|help| Level::HELP.message(help)));
    let is_styled = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if is_styled { Renderer::styled() } else { Renderer::plain() }.render(&[group])
}
