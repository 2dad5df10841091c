//! The `tallyflow` command.

mod args;
mod bookmark;
mod changes;
mod document;
mod follow;
mod limits;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod output;
mod report;
mod run;
mod screen;
mod serve;
mod stats;
mod stop;
mod upkeep;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tallyflow::Engine;

use crate::args::{Args, Command};
use crate::document::Document;
use crate::stop::Stop;

fn main() -> ExitCode {
    let args = Args::parse();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if !args.command.is_one_process_run() {
        memory::return_promptly();
    }
    let outcome = match &args.command {
        Command::Run(options) => run::run(options, &args.limits()),
        Command::Sql(options) => run::sql(options, &args.limits()),
        Command::Serve(options) => serve::serve(options, &args.limits()),
        Command::Worker { cluster, process } => {
            cluster.apply(Engine::builder()).work(*process).map_err(Stop::from)
        }
        Command::Backup { folder, copy } => upkeep::backup(folder, copy),
        Command::Repair { folder } => upkeep::repair(folder),
        Command::Schema => print(tallyflow_sources::register(Engine::builder()).schema().as_bytes()),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Args::command(), "tallyflow", &mut script);
            print(&script)
        }
        Command::Check { document } => {
            Document::open(document, &args.limits()).and_then(|document| check(&document))
        }
        Command::Explain { document, view } => {
            Document::open(document, &args.limits()).and_then(|document| explain(&document, view.as_deref()))
        }
    };
    outcome.map_or_else(Stop::exit, |()| ExitCode::SUCCESS)
}

/// Prints text with exactly one line end after it.
fn print(text: &[u8]) -> Result<(), Stop> {
    Ok(std::io::stdout().write_all(&[text.trim_ascii_end(), b"\n"].concat())?)
}

fn check(document: &Document) -> Result<(), Stop> {
    let builder = document.builder().on_warning(|warning| screen::say(format_args!("warning: {warning}")));
    document.install(&builder.build_inline()?)?;
    if let Err(undeclared) = document.pipeline.require_inputs(&[]) {
        screen::say_styled(
            &document.warning(&undeclared, "it is taken for a bag, which `run` must be given data for"),
        );
    }
    Ok(writeln!(std::io::stdout(), "{}: ok", document.path.display())?)
}

fn explain(document: &Document, only: Option<&str>) -> Result<(), Stop> {
    let engine = document.builder().build_inline()?;
    document.install(&engine)?;
    if let Err(error) = document.intake(&engine).plan() {
        screen::say(format_args!("warning: this does not show what a database would do: {error}"));
    }
    let views = match only {
        Some(view) => vec![view],
        None => document.pipeline.views().collect(),
    };
    let plans = views.into_iter().map(|view| engine.explain(view)).collect::<Result<Vec<_>, _>>()?;
    Ok(write!(std::io::stdout(), "{}", plans.join("\n"))?)
}
