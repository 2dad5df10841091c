//! `tallyflow serve`.

use std::env::{self, VarError};
use std::io::{self, IsTerminal};

use tallyflow::{Engine, Transaction};
use tallyflow_server::{Options, Server};
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;

use crate::args::Serve;
use crate::document::Document;
use crate::limits::Limits;
use crate::screen;
use crate::stop::Stop;

pub fn serve(flags: &Serve, limits: &Limits) -> Result<(), Stop> {
    start_log()?;
    let document = flags.document.as_ref().map(|path| Document::open(path, limits)).transpose()?;
    let declared = document.iter().flat_map(|document| document.pipeline.datasets());
    let mut options = Options::default();
    options.token = variable("TALLYFLOW_TOKEN")?;
    options.read_token = variable("TALLYFLOW_READ_TOKEN")?;
    options.origins = flags.allow_origin.clone();
    options.limits = limits.server;
    options.sourced =
        declared.filter(|dataset| dataset.has_source()).map(|dataset| dataset.name().into()).collect();
    let has_sources = !options.sourced.is_empty();
    // Each subscriber takes a file descriptor, and a process often starts with only 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let server = Server::bind(&flags.listen, options).map_err(Stop::refused)?;

    if !flags.engine.cluster.cluster.is_empty() {
        tracing::info!("waiting for the other processes of the cluster");
    }
    let (failed, mut failures) = mpsc::unbounded_channel();
    let builder =
        tallyflow_sources::register(Engine::builder()).limits(limits.engine()).follow_machine_clock();
    let builder = builder.on_warning(|warning| tracing::warn!("{warning}"));
    let engine = flags.engine.apply(builder).on_stop(move |error| _ = failed.send(error.clone())).build()?;
    let mut sources = None;
    if let Some(document) = &document {
        document.install(&engine)?;
        tracing::info!(document = %document.path.display(), "installed");
        let notices = server.notices();
        let intake = document.intake(&engine).on_notice(move |notice| match notice {
            tallyflow::source::Notice::Progress { .. } => drop(screen::notice(notice)),
            _ => notices(notice),
        });
        // Even a document with no sources may have to release those that the stored datasets had.
        if has_sources || engine.version()? > 0 {
            let following = intake.start_stale().follow(Transaction::new());
            screen::end_progress();
            sources = Some(following?);
        } else {
            screen::end_progress();
        }
    }

    for stale in engine.list()?.datasets.iter().filter_map(|dataset| dataset.stale.as_ref()) {
        tracing::warn!("{stale}");
    }

    let runtime = tokio::runtime::Runtime::new().map_err(Stop::refused)?;
    let failure = runtime.block_on(async {
        let signal = signal()?;
        let stop = async {
            tokio::select! {
                () = signal => None,
                failure = failures.recv() => failure,
            }
        };
        server.serve(engine, stop).await
    });
    drop((sources, runtime));
    match failure.map_err(Stop::refused)? {
        Some(error) => {
            tracing::error!(code = %error.code(), "{error}");
            Err(Stop::Logged)
        }
        None => {
            tracing::info!("stopped");
            Ok(())
        }
    }
}

/// Returns a future that is ready after SIGTERM or Ctrl-C. It listens at once, before it is first polled.
#[cfg(unix)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

/// Reads an environment variable. One that is set must be UTF-8, and not empty.
fn variable(name: &str) -> Result<Option<String>, Stop> {
    match env::var(name) {
        Ok(value) if value.is_empty() => Err(Stop::refused(format_args!("`{name}` is set, but empty"))),
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Stop::refused(format_args!("`{name}` is not UTF-8"))),
    }
}

/// Starts the log, which is text on a terminal, and otherwise a JSON object to a line.
fn start_log() -> Result<(), Stop> {
    let level = variable("TALLYFLOW_LOG")?.map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level =
        level.map_err(|_| Stop::refused("`TALLYFLOW_LOG` must be `error`, `warn`, `info` or `debug`"))?;
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    if io::stderr().is_terminal() {
        log.init()
    } else {
        log.json().flatten_event(true).init()
    }
    Ok(())
}
