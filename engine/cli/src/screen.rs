//! Messages, and what is drawn below them on a terminal: a load's progress, or a table that is redrawn in place.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use tallyflow::source::Notice;

/// Progress is shown only after this long.
const DELAY: Duration = Duration::from_millis(300);
/// The least time between two showings of progress.
pub const PACE: Duration = Duration::from_millis(100);

struct Screen {
    /// The text that is drawn below the messages.
    drawing: String,
    /// Whether the drawing is a table, on standard output. Progress is on standard error.
    is_table: bool,
    next_progress: Instant,
}

static SCREEN: LazyLock<Mutex<Screen>> = LazyLock::new(|| {
    Mutex::new(Screen { drawing: String::new(), is_table: false, next_progress: Instant::now() + DELAY })
});

fn screen() -> MutexGuard<'static, Screen> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Screen {
    /// Writes over the drawing, and returns the old one.
    fn replace(&mut self, drawing: String) -> io::Result<String> {
        let mut text = String::new();
        let lines = self.drawing.lines().count();
        if lines > 0 {
            // Move the cursor up to the start of the old drawing.
            text = format!("\r\x1b[{lines}A");
        } else if drawing.is_empty() {
            return Ok(drawing);
        }
        // Clearing each line as it is written, and not all of them first, does not flicker.
        text.extend(drawing.lines().flat_map(|line| [line, "\x1b[K\n"]).chain(["\x1b[J"]));
        let mut terminal = if self.is_table { Term::stdout() } else { Term::stderr() };
        terminal.write_all(text.as_bytes())?;
        Ok(std::mem::replace(&mut self.drawing, drawing))
    }
}

/// Cuts each line to the terminal's width. A line that wrapped would upset the count of lines to redraw.
fn fitted(text: &str, terminal: &Term) -> String {
    let width = usize::from(terminal.size().1).saturating_sub(1);
    text.lines().map(|line| format!("{}\n", truncate_str(line, width, "…"))).collect()
}

/// Escapes control characters, so that the text cannot move the cursor or recolour the terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            printable.extend(character.escape_debug());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Escapes control characters as [`printable`] does, but keeps the line ends.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(printable)).join("\n")
}

/// Writes a message to standard error, above any table. Whatever it quotes from the data is escaped.
pub fn say(message: impl Display) {
    say_styled(&printable_lines(&message.to_string()));
}

/// Writes a message that has colours of its own, so nothing is escaped. Unlike `eprintln!`, it does not panic
/// if standard error is closed.
pub fn say_styled(message: &str) {
    let mut screen = screen();
    let drawing = screen.replace(String::new()).unwrap_or_default();
    _ = writeln!(io::stderr(), "{message}");
    if screen.is_table {
        _ = screen.replace(drawing);
    }
}

/// Shows how far a load has got, if standard error is a terminal.
pub fn progress(what: &str, done: u64, total: Option<u64>) {
    show_progress(|| match total {
        Some(total) => format!("reading {what}: {}%", 100 * done / total.max(1)),
        None => format!("reading {what}: {done} rows"),
    });
}

/// Likewise shows a bar, of which a share from 0 to 1 is filled.
pub fn bar(what: &str, share: f64) {
    const WIDTH: usize = 30;
    let filled = "#".repeat((share * WIDTH as f64) as usize);
    show_progress(|| format!("{what}: [{filled:-<WIDTH$}] {:.0}%", 100.0 * share));
}

fn show_progress(line: impl FnOnce() -> String) {
    let mut screen = screen();
    if Instant::now() >= screen.next_progress && !screen.is_table && io::stderr().is_terminal() {
        _ = screen.replace(fitted(&printable(&line()), &Term::stderr()));
        screen.next_progress = Instant::now() + PACE;
    }
}

/// Takes the progress away.
pub fn clear_progress() {
    _ = screen().replace(String::new());
}

/// Takes it away, and shows no more.
pub fn end_progress() {
    clear_progress();
    screen().next_progress += Duration::from_secs(u32::MAX.into());
}

/// How many lines a table may have.
pub fn height() -> usize {
    usize::from(Term::stdout().size().0).saturating_sub(1)
}

/// Draws a table on standard output, over the last one.
pub fn draw(table: &str) -> io::Result<()> {
    let mut screen = screen();
    screen.is_table = true;
    screen.replace(fitted(table, &Term::stdout())).map(drop)
}

/// Shows a source's notice. If the notice is that the source has stopped, its error is returned instead.
pub fn notice(notice: Notice) -> Option<tallyflow::Error> {
    match notice {
        Notice::Warning(message) => say(format_args!("warning: {message}")),
        Notice::Skipped { message, count, .. } => say(format_args!("skipped ({count} so far): {message}")),
        Notice::Progress { source, done, total, .. } => progress(&source, done, total),
        Notice::Stopped(error) => return Some(error),
        _ => {}
    }
    None
}
