//! A pipeline's file, and mistakes shown on their lines of it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use tallyflow::source::Intake;
use tallyflow::{Engine, EngineBuilder, Error, Host, Pipeline, Statement};

use crate::limits::Limits;
use crate::screen;
use crate::stop::Stop;

/// A pipeline, with the file that it was read from and the limits that it was parsed under.
pub struct Document {
    pub path: PathBuf,
    pub pipeline: Pipeline,
    pub limits: tallyflow::Limits,
    /// Whether it is just a query, from the command line.
    pub is_query: bool,
}

impl Document {
    pub fn open(path: &Path, limits: &Limits) -> Result<Document, Stop> {
        let limits = limits.engine();
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the refusal.
        let most_bytes = (limits.document_bytes as u64).saturating_add(1);
        let read = File::open(path).and_then(|file| file.take(most_bytes).read_to_end(&mut bytes));
        read.map_err(|error| Stop::refused(format_args!("{}: {error}", path.display())))?;
        if bytes.len() <= limits.document_bytes && str::from_utf8(&bytes).is_err() {
            return Err(Stop::refused(format_args!(
                "{}: this is not UTF-8 text; save the file as UTF-8",
                path.display()
            )));
        }
        let text = String::from_utf8_lossy(&bytes);
        match Pipeline::from_yaml_with(&text, &limits) {
            Ok(pipeline) => Ok(Document { path: path.into(), pipeline, limits, is_query: false }),
            Err(error) => Err(Stop::Mistake(report(Level::ERROR, &error, None, path, &text))),
        }
    }

    /// A query, which messages call `name`, over files that have these options.
    pub fn of_query(
        name: &Path,
        query: &str,
        options: &[(String, String)],
        limits: &Limits,
    ) -> Result<Document, Stop> {
        let limits = limits.engine();
        let options = Vec::from_iter(options.iter().map(|(key, value)| (&**key, &**value)));
        match Pipeline::from_sql(query, &options, &limits) {
            Ok(pipeline) => Ok(Document { path: name.into(), pipeline, limits, is_query: true }),
            Err(error) => Err(Stop::Mistake(report(Level::ERROR, &error, None, name, query))),
        }
    }

    /// Installs it, and shows how far its views have got while they are built.
    pub fn install(&self, engine: &Engine<impl Host>) -> Result<(), Stop> {
        let refusal = |error| self.refusal(&error, None);
        let install = engine.start_install(&self.pipeline).map_err(refusal)?;
        while !install.wait_timeout(screen::PACE).map_err(refusal)? {
            screen::bar("building views", install.progress());
        }
        screen::clear_progress();
        Ok(())
    }

    /// If it is a query, refuses any mistake that shows now that its files have given their columns.
    pub fn require_sound_query(&self, engine: &Engine<impl Host>) -> Result<(), Stop> {
        if !self.is_query {
            return Ok(());
        }
        let statement = Statement::new(&self.pipeline.to_string(), &[], &self.limits)?;
        engine.check_sql(&statement).map_err(|error| self.refusal(&error, None))
    }

    pub fn refusal(&self, error: &Error, help: Option<&str>) -> Stop {
        Stop::Mistake(report(Level::ERROR, error, help, &self.path, &self.pipeline.to_string()))
    }

    pub fn warning(&self, error: &Error, help: &str) -> String {
        report(Level::WARNING, error, Some(help), &self.path, &self.pipeline.to_string())
    }

    /// Starts to build an engine that has every source and the document's limits.
    pub fn builder(&self) -> EngineBuilder {
        tallyflow_sources::register(Engine::builder()).limits(self.limits)
    }

    /// Prepares to read the document's sources. Their paths are relative to its folder.
    pub fn intake<'a, H: Host>(&'a self, engine: &'a Engine<H>) -> Intake<'a, H> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        engine.intake(&self.pipeline).relative_to(folder).on_notice(|notice| drop(screen::notice(notice)))
    }
}

/// Replaces each password in an address with stars, byte for byte, so that spans in the text stay valid.
fn masked(text: &str) -> String {
    let mut masked = text.to_owned();
    for (at, marker) in text.match_indices("://").chain(text.match_indices("password")) {
        let start = at + marker.len();
        if let Some(secret) = password_after(marker, &text[start..]) {
            masked.replace_range(start + secret.start..start + secret.end, &"*".repeat(secret.len()));
        }
    }
    masked
}

/// Finds the password in the text that follows a marker, which is `://` or `password`.
fn password_after(marker: &str, rest: &str) -> Option<Range<usize>> {
    if marker == "://" {
        // The word is like `user:password@host`.
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        let end = word.rfind('@')?;
        let colon = word[..end].find(':')?;
        return Some(colon + 1..end);
    }
    // Each kind of address quotes and escapes in its own way, so the rest of the line is hidden.
    let line = rest.lines().next().unwrap_or_default();
    let value = line.trim_start().strip_prefix('=')?;
    Some(line.len() - value.len()..line.len())
}

/// Renders an error, with the lines of the document that it points to if it has a span.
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
    let renderer = if is_styled { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}
