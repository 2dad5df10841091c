//! Files, as people save them.

mod amount;
mod buffer;
mod codes;
mod column;
mod content;
mod delimited;
mod error;
mod follow;
mod grid;
mod header;
mod infer;
mod json;
mod labels;
mod last_row;
mod number;
mod objects;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod quotes;
mod read;
mod reading;
mod remarks;
mod replacement;
mod rotation;
mod rows;
mod stored;
mod table;
mod tail;
mod target;
mod time;
mod totals;
#[cfg(feature = "xlsx")]
mod xlsx;
#[cfg(feature = "xlsx")]
mod zip_parts;

use std::io::Read;
use std::path::Path;

use tallyflow::{Budget, Pipeline, Transaction, Type};

use self::buffer::Buffer;
use self::content::Content;
pub use self::error::Error;
use self::error::Problem;
pub use self::follow::Files;
use self::options::Options;
use self::rows::Rows;
use self::target::Target;

/// A file that has been read into memory, to be loaded once and apart from any `source`.
///
/// Its bytes, what they unpack to and the rows that it adds all count towards a [`Budget`]. Unless one is given, the
/// file has one of its own, for the default limits.
///
/// ```
/// use tallyflow::{Pipeline, Transaction};
/// use tallyflow_sources::File;
///
/// let pipeline = Pipeline::from_yaml("from: sales")?;
/// let mut transaction = Transaction::new();
/// let file = File::read("sales.csv", "day;total\n01/02/2026;1,50\n".as_bytes())?.option("dateOrder", "dmy")?;
/// file.load(&pipeline, "sales", &mut transaction)?;
/// assert_eq!(transaction.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct File {
    name: String,
    buffer: Buffer,
    budget: Budget,
    options: Options,
    known: Vec<(String, Type)>,
    progress: Box<dyn FnMut(u64, u64) + Send>,
}

impl File {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<File, Error> {
        File::open_within(path, &Budget::default())
    }

    /// Likewise, within a budget that other input may share.
    pub fn open_within(path: impl AsRef<Path>, budget: &Budget) -> Result<File, Error> {
        let name = path.as_ref().display().to_string();
        let file = std::fs::File::open(path).map_err(|error| Problem::whole(error).in_file(&name))?;
        let buffer = Buffer::of_file(&file, budget).map_err(|problem| problem.in_file(&name))?;
        Ok(File::new(&name, buffer, budget))
    }

    /// Reads a stream to its end, as if it were a file called `name`.
    pub fn read(name: &str, stream: impl Read) -> Result<File, Error> {
        File::read_within(name, stream, &Budget::default())
    }

    /// Likewise, within a budget that other input may share.
    pub fn read_within(name: &str, stream: impl Read, budget: &Budget) -> Result<File, Error> {
        let buffer =
            Buffer::read(stream, 0, budget, Problem::whole).map_err(|problem| problem.in_file(name))?;
        Ok(File::new(name, buffer, budget))
    }

    fn new(name: &str, buffer: Buffer, budget: &Budget) -> File {
        File {
            name: name.into(),
            buffer,
            budget: budget.clone(),
            options: Options::default(),
            known: Vec::new(),
            progress: Box::new(|_, _| {}),
        }
    }

    /// Sets one of the keys that a `source` with `file` may have, such as `format` or `dateOrder`.
    pub fn option(mut self, key: &str, value: &str) -> Result<File, Error> {
        self.options.set(key, value).map_err(|cause| Problem::whole(cause).in_file(&self.name))?;
        Ok(self)
    }

    /// Says which columns the dataset has already. A header matches one whatever its letter case, and cells are
    /// read as its type if they fit, so that `12` stays text in a column of text.
    #[must_use]
    pub fn known_columns(self, columns: impl IntoIterator<Item = (String, Type)>) -> File {
        File { known: columns.into_iter().collect(), ..self }
    }

    /// Has a load say now and then how much it has done, and out of how much.
    #[must_use]
    pub fn on_progress(self, progress: impl FnMut(u64, u64) + Send + 'static) -> File {
        File { progress: Box::new(progress), ..self }
    }

    /// Adds its rows to a transaction, as inserts into a dataset, and returns any warnings. The columns that
    /// `pipeline` does not declare have their types inferred. After an error the transaction has only some of the rows.
    pub fn load(
        mut self,
        pipeline: &Pipeline,
        dataset: &str,
        transaction: &mut Transaction,
    ) -> Result<Vec<String>, Error> {
        let declaration = pipeline.datasets().iter().find(|declared| declared.name() == dataset);
        let mut progress = |done, total| {
            (self.progress)(done, total);
            Ok(())
        };
        let target = Target::new(declaration, &self.known);
        *transaction = std::mem::take(transaction).within(&self.budget);
        let load = transaction.load(dataset, &self.name);
        let mut rows = Rows::new(load, &self.name, &target, &self.budget, &mut progress);
        let content = Content::new(&self.name, self.buffer, &self.options, false, &self.budget)
            .map_err(|problem| problem.in_file(&self.name))?;
        read::warn_if_empty(&content, &mut rows);
        read::all(&content, false, &self.options, &mut rows)
            .map_err(|problem| problem.in_file(&self.name))?;
        Ok(rows.into_report().warnings)
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File").field("name", &self.name).finish_non_exhaustive()
    }
}
