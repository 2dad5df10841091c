//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

/// Runs pipelines whose results stay exact as their data changes.
#[derive(Parser)]
#[command(name = "tallyflow", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    /// Change a limit: document_bytes, expression_tokens, expression_depth, json_depth, row_bytes,
    /// columns, stage_rows, history_rows or line_bytes
    #[arg(long = "limit", value_name = "NAME=N", global = true, value_parser = limit, display_order = 100)]
    limits: Vec<(Field, usize)>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load data, apply changes, and print a view or its events
    Run(Run),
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
}

#[derive(clap::Args)]
pub struct Run {
    /// The pipeline, in YAML or JSON
    #[arg(value_name = "DOC")]
    pub document: PathBuf,
    /// Load a CSV, TSV, JSON, JSON Lines, xlsx or Parquet file into a dataset; `-` is standard input
    #[arg(long, value_name = "NAME=FILE", value_parser = data)]
    pub data: Vec<(String, PathBuf)>,
    /// Say how the files of --data are written: format, encoding, delimiter, headerRow, decimal, dateOrder or sheet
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
    /// What to print
    #[arg(long, value_enum, default_value_t = Emit::Rows)]
    pub emit: Emit,
    /// How to print it [default: for rows, table on a terminal and csv otherwise; for changes, ndjson]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// In CSV, do not escape text that a spreadsheet would run as a formula
    #[arg(long)]
    pub raw_text: bool,
    /// Report a line of changes that is refused, and go on
    #[arg(long)]
    pub skip_bad: bool,
    /// Keep everything in this folder, and carry on from what it has
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Start with the rows that a final view sent after this version, in an earlier run
    #[arg(long, value_name = "VERSION", requires = "dir")]
    pub after: Option<u64>,
    /// How many threads share the rows and the work
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub workers: usize,
    /// At the end, write each stage's statistics to standard error
    #[arg(long)]
    pub stats: bool,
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

/// The engine's limits, and the one that is the command's own.
pub struct Limits {
    pub engine: tallyflow::Limits,
    /// The length of a line of changes.
    pub line_bytes: usize,
}

type Field = fn(&mut Limits) -> &mut usize;

impl Args {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits { engine: tallyflow::Limits::default(), line_bytes: 256 << 20 };
        self.limits.iter().for_each(|(field, value)| *field(&mut limits) = *value);
        limits
    }
}

fn limit(setting: &str) -> Result<(Field, usize), String> {
    let (name, value) = setting.split_once('=').ok_or("write it as NAME=N, such as columns=10000")?;
    let field: Field = match name {
        "document_bytes" => |limits| &mut limits.engine.document_bytes,
        "expression_tokens" => |limits| &mut limits.engine.expression_tokens,
        "expression_depth" => |limits| &mut limits.engine.expression_depth,
        "json_depth" => |limits| &mut limits.engine.json_depth,
        "row_bytes" => |limits| &mut limits.engine.row_bytes,
        "columns" => |limits| &mut limits.engine.columns,
        "stage_rows" => |limits| &mut limits.engine.stage_rows,
        "history_rows" => |limits| &mut limits.engine.history_rows,
        "line_bytes" => |limits| &mut limits.line_bytes,
        _ => return Err(format!("there is no limit called `{name}`")),
    };
    Ok((field, value.parse().map_err(|_| format!("`{value}` is not a whole number"))?))
}

fn data(pair: &str) -> Result<(String, PathBuf), String> {
    let (name, file) = pair.split_once('=').ok_or("write it as NAME=FILE, such as sales=sales.csv")?;
    Ok((name.into(), file.into()))
}

fn option(pair: &str) -> Result<(String, String), String> {
    let (key, value) = pair.split_once('=').ok_or("write it as KEY=VALUE, such as dateOrder=dmy")?;
    Ok((key.into(), value.into()))
}
