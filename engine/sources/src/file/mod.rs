//! Files, as people save them.

mod content;
mod delimited;
mod error;
mod follow;
mod header;
mod infer;
mod json;
mod number;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod read;
mod rotation;
mod rows;
mod table;
mod tail;
mod time;
#[cfg(feature = "xlsx")]
mod xlsx;

use std::io::Read;
use std::path::Path;

use tallyflow::{Pipeline, Transaction};

use self::content::Content;
pub use self::error::Error;
use self::error::Problem;
pub use self::follow::Files;
use self::options::Options;
use self::rows::Rows;

/// A file that has been read into memory, to be loaded once and apart from any `source`.
///
/// ```
/// use tallyflow::{Pipeline, Transaction};
/// use tallyflow_sources::File;
///
/// let (pipeline, mut transaction) = (Pipeline::from_yaml("from: sales")?, Transaction::new());
/// let file = File::read("sales.csv", "day;total\n01/02/2026;1,50\n".as_bytes())?.option("dateOrder", "dmy")?;
/// file.load(&pipeline, "sales", &mut transaction)?;
/// assert_eq!(transaction.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct File {
    name: String,
    bytes: Vec<u8>,
    options: Options,
    progress: Box<dyn FnMut(u64, u64) + Send>,
}

impl File {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<File, Error> {
        let name = path.as_ref().display().to_string();
        let file = std::fs::File::open(path).map_err(|error| Problem::whole(error).in_file(&name))?;
        File::read(&name, file)
    }

    /// Reads a stream to its end, as if it were a file called `name`.
    pub fn read(name: &str, mut stream: impl Read) -> Result<File, Error> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).map_err(|error| Problem::whole(error).in_file(name))?;
        Ok(File { name: name.into(), bytes, options: Options::default(), progress: Box::new(|_, _| {}) })
    }

    /// Sets one of the keys that a `source` with `file` may have, such as `format` or `dateOrder`.
    pub fn option(mut self, key: &str, value: &str) -> Result<File, Error> {
        self.options.set(key, value).map_err(|cause| Problem::whole(cause).in_file(&self.name))?;
        Ok(self)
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
        let mut rows =
            Rows::new(transaction.load(dataset, &self.name), &self.name, declaration, &mut progress);
        Content::new(&self.name, self.bytes, &self.options, false)
            .and_then(|content| read::all(&content, false, &self.options, &mut rows))
            .map_err(|problem| problem.in_file(&self.name))?;
        Ok(rows.report.warnings)
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File").field("name", &self.name).finish_non_exhaustive()
    }
}
