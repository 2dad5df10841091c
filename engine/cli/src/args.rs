//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use tallyflow::EngineBuilder;

use crate::limits::{self, Limits, Setting};

/// Runs pipelines whose results stay exact as their data changes.
#[derive(Parser)]
#[command(name = "tallyflow", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    /// Change a limit, such as columns=10000; a wrong name lists them all
    #[arg(long = "limit", value_name = "NAME=N", global = true, value_parser = limits::setting, display_order = 100)]
    limits: Vec<Setting>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load data, apply changes, and print a view or its events
    Run(Run),
    /// Run a query over files, such as "select * from 'sales.csv'", once or as they change
    Sql(Sql),
    /// Serve datasets and live views over HTTP, with a console
    #[command(after_help = "\
Environment:
  TALLYFLOW_TOKEN       the bearer token, which any address but loopback needs
  TALLYFLOW_READ_TOKEN  a second one, which may only read
  TALLYFLOW_LOG         error, warn, info (the default), or debug for every request")]
    Serve(Serve),
    /// Hold a share of the rows and the state of a `run` or `serve` that has --cluster
    #[command(mut_arg("cluster", |cluster| cluster.required(true)))]
    Worker {
        #[command(flatten)]
        cluster: Cluster,
        /// Which of the addresses is this process's; the first is number 0
        #[arg(long, value_name = "I")]
        process: usize,
    },
    /// Check a document without running it
    Check {
        /// The pipeline, in YAML or JSON
        #[arg(value_name = "DOC")]
        document: PathBuf,
    },
    /// Show each view's plan
    Explain {
        /// The pipeline, in YAML or JSON
        #[arg(value_name = "DOC")]
        document: PathBuf,
        /// Show only this view
        #[arg(long, value_name = "NAME")]
        view: Option<String>,
    },
    /// Copy a durable engine's folder, even while it is in use; to restore, open the copy
    Backup {
        /// The folder to copy
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// A new folder for the copy
        #[arg(value_name = "COPY")]
        copy: PathBuf,
    },
    /// Check a durable engine's folder; if it is damaged, keep all that precedes the damage
    Repair {
        /// The folder, which must not be in use
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Print a JSON Schema of documents, for an editor
    Schema,
    /// Print a script that has a shell complete this command
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub struct Run {
    /// The pipeline, in YAML or JSON
    #[arg(value_name = "DOC")]
    pub document: PathBuf,
    /// Load a CSV, TSV, JSON, JSON Lines, xlsx or Parquet file into a dataset; `-` is standard input
    #[arg(long, value_name = "NAME=FILE", value_parser = data)]
    pub data: Vec<(String, PathBuf)>,
    /// Say how the files of --data are written: format, encoding, delimiter, quote, escape, headerRow, nulls, decimal,
    /// dateOrder, tz or sheet
    #[arg(long, value_name = "KEY=VALUE", value_parser = option, requires = "data")]
    pub data_option: Vec<(String, String)>,
    /// Then apply each line of this file as a transaction; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pub changes: Option<PathBuf>,
    /// Keep reading the sources, and print the view as it changes
    #[arg(long)]
    pub follow: bool,
    /// The view to print [default: main, or else the last one written]
    #[arg(long, value_name = "NAME")]
    pub view: Option<String>,
    #[command(flatten)]
    pub printing: Printing,
    /// Report a line of changes that is refused, and go on
    #[arg(long)]
    pub skip_bad: bool,
    /// Start with the rows that a final view sent after this version, in an earlier run
    #[arg(long, value_name = "VERSION", requires = "dir")]
    pub after: Option<u64>,
    #[command(flatten)]
    pub engine: Placement,
    /// At the end, write each stage's statistics to standard error
    #[arg(long)]
    pub stats: bool,
}

#[derive(clap::Args)]
pub struct Sql {
    /// A query in PostgreSQL's dialect; a table may be a file's path in single quotes
    #[arg(value_name = "QUERY", allow_hyphen_values = true)]
    pub query: String,
    /// Load a file as a table of this name; `-` is standard input
    #[arg(long, value_name = "NAME=FILE", value_parser = data)]
    pub data: Vec<(String, PathBuf)>,
    /// Say how the files are written: format, encoding, delimiter, quote, escape, headerRow, nulls, decimal, dateOrder, tz
    /// or sheet
    #[arg(long, value_name = "KEY=VALUE", value_parser = option)]
    pub data_option: Vec<(String, String)>,
    /// Keep reading the files that the query names, and print the result as it changes
    #[arg(long)]
    pub follow: bool,
    #[command(flatten)]
    pub printing: Printing,
    /// How many threads share the rows and the work
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub workers: usize,
}

impl Sql {
    /// The same as a run of a document, which is called `query`.
    pub fn as_run(&self) -> Run {
        Run {
            document: "query".into(),
            data: self.data.clone(),
            data_option: self.data_option.clone(),
            changes: None,
            follow: self.follow,
            view: None,
            printing: self.printing,
            skip_bad: false,
            after: None,
            engine: Placement { dir: None, workers: self.workers, cluster: Cluster::default() },
            stats: false,
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Printing {
    /// What to print
    #[arg(long, value_enum, default_value_t = Emit::Rows)]
    pub emit: Emit,
    /// How to print it [default: for rows, table on a terminal and csv otherwise; for changes, ndjson]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// In CSV, do not escape text that a spreadsheet would run as a formula
    #[arg(long)]
    pub raw_text: bool,
}

#[derive(clap::Args)]
pub struct Serve {
    /// A pipeline to install, whose sources are then followed
    #[arg(value_name = "DOC")]
    pub document: Option<PathBuf>,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7171")]
    pub listen: String,
    /// Let the pages of this origin, such as https://example.com, use the server
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<String>,
    #[command(flatten)]
    pub engine: Placement,
}

/// Where an engine keeps its data and does its work.
#[derive(clap::Args)]
pub struct Placement {
    /// Keep everything in this folder, and carry on from what it has
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// How many threads share the rows and the work, in each process
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub workers: usize,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Cluster {
    /// The address of each process of a cluster, in order; `run` or `serve` is the first
    #[arg(long, value_name = "ADDR,ADDR...", value_delimiter = ',')]
    pub cluster: Vec<String>,
    /// How long to wait for the other processes at the start
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "cluster")]
    pub cluster_timeout: u64,
}

impl Placement {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        let builder = self.cluster.apply(builder).workers(self.workers);
        match &self.dir {
            Some(dir) => builder.dir(dir),
            None => builder,
        }
    }
}

impl Cluster {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        builder.cluster(&self.cluster).cluster_timeout(Duration::from_secs(self.cluster_timeout))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// The view as it is at the end
    Rows,
    /// An event for each version that changes the view
    Changes,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Ndjson,
}

impl Command {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub fn is_one_process_run(&self) -> bool {
        match self {
            Command::Run(run) => run.engine.cluster.cluster.is_empty(),
            other => matches!(other, Command::Sql(_)),
        }
    }
}

impl Args {
    pub fn limits(&self) -> Limits {
        Limits::with(&self.limits)
    }
}

fn data(pair: &str) -> Result<(String, PathBuf), String> {
    let (name, file) = pair.split_once('=').ok_or("write it as NAME=FILE, such as sales=sales.csv")?;
    Ok((name.into(), file.into()))
}

fn option(pair: &str) -> Result<(String, String), String> {
    let (key, value) = pair.split_once('=').ok_or("write it as KEY=VALUE, such as dateOrder=dmy")?;
    Ok((key.into(), value.into()))
}
