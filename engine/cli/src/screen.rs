//! Messages, and what is drawn below them on a terminal: a load's progress, or a table that is redrawn in place.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use tallyflow::source::Notice;

/// Progress is shown only after this long, and then no more often than this.
const DELAY: Duration = Duration::from_millis(300);
const PACE: Duration = Duration::from_millis(100);

struct Screen {
    /// What is drawn, and whether that is on standard output.
    drawing: String,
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
    /// Writes over the drawing, and returns it.
    fn replace(&mut self, drawing: String) -> io::Result<String> {
        let (mut text, lines) = (String::new(), self.drawing.lines().count());
        if lines > 0 {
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

/// A line that wrapped would not be found again.
fn fitted(text: &str, terminal: &Term) -> String {
    let width = usize::from(terminal.size().1).saturating_sub(1);
    text.lines().map(|line| format!("{}\n", truncate_str(line, width, "…"))).collect()
}

/// Text that cannot move the cursor or recolour the terminal.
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

/// Likewise, but it keeps its line ends.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(printable)).join("\n")
}

/// Writes a message to standard error, above any table. Whatever it quotes from the data is escaped.
pub fn say(message: impl Display) {
    say_styled(&printable_lines(&message.to_string()));
}

/// As [`say`], for a report that has colours of its own. Unlike `eprintln!`, it does not panic if standard error is closed.
pub fn say_styled(message: &str) {
    let mut screen = screen();
    let drawing = screen.replace(String::new()).unwrap_or_default();
    _ = writeln!(io::stderr(), "{message}");
    if screen.is_table {
        _ = screen.replace(drawing);
    }
}

pub fn progress(what: &str, done: u64, total: Option<u64>) {
    let mut screen = screen();
    if Instant::now() >= screen.next_progress && !screen.is_table && io::stderr().is_terminal() {
        let amount = total.map_or(format!("{done} rows"), |total| format!("{}%", 100 * done / total.max(1)));
        _ = screen.replace(fitted(&printable(&format!("reading {what}: {amount}")), &Term::stderr()));
        screen.next_progress = Instant::now() + PACE;
    }
}

/// Takes the progress away, and shows no more.
pub fn end_progress() {
    let mut screen = screen();
    _ = screen.replace(String::new());
    screen.next_progress += Duration::from_secs(u32::MAX.into());
}

/// How many lines a table may have.
pub fn height() -> usize {
    usize::from(Term::stdout().size().0).saturating_sub(1)
}

pub fn draw(table: &str) -> io::Result<()> {
    let mut screen = screen();
    screen.is_table = true;
    screen.replace(fitted(table, &Term::stdout())).map(drop)
}

/// Shows what a source has to say, and returns the failure that has stopped it, if that is what it is.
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
