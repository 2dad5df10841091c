//! Reads the body of a request as a file of rows.

use axum::http::{HeaderMap, StatusCode};
use tallyflow::{Code, Pipeline, Transaction};
use tallyflow_sources::File;

use super::definitions::Kind;
use crate::app::App;
use crate::body::Buffer;
use crate::problem::Problem;
use crate::request::{Parameters, header};

/// The options of a file that a request may give as parameters.
pub const OPTIONS: &[&str] =
    &["encoding", "delimiter", "quote", "escape", "headerRow", "nulls", "decimal", "dateOrder", "tz"];

/// The first bytes of gzip, of zip (and so of xlsx), and of Parquet.
const COMPRESSED_SIGNATURES: [&[u8]; 3] = [b"\x1f\x8b", b"PK\x03\x04", b"PAR1"];

/// Adds a body's rows to a transaction, and returns any warnings.
pub fn load(
    app: &App,
    name: &str,
    options: &Parameters,
    headers: &HeaderMap,
    bytes: Buffer,
    transaction: &mut Transaction,
) -> Result<Vec<String>, Problem> {
    let format = format(headers, &bytes)?;
    let is_one_line = !bytes.contains(&b'\n') && bytes.iter().any(u8::is_ascii_alphanumeric);
    let dataset = app.engine.dataset_info(name)?.ok_or_else(|| Kind::Dataset.unknown(name))?;
    // A file takes its dataset's declaration from a pipeline.
    let pipeline = Pipeline::of_dataset(name, &dataset.definition.to_json(), &app.options.limits.engine)?;

    let columns = dataset.columns.into_iter().map(|column| (column.name, column.ty));
    let mut file =
        File::read_within("the body", &*bytes, app.engine.budget()).map_err(invalid)?.known_columns(columns);
    // The file has its own copy.
    drop(bytes);
    if let Some(format) = format {
        file = file.option("format", format).map_err(invalid)?;
    }
    // The parameter `encoding` is the way to overrule a client that sends the wrong header.
    if options.text("encoding").is_none()
        && let Some(charset) = charset(headers)
    {
        file = file.option("encoding", charset).map_err(|_| {
            let detail = format!(
                "the charset `{charset:.60}` is not known; use one such as `utf-8` or `windows-1251`"
            );
            Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", detail)
        })?;
    }
    for (key, value) in options.iter() {
        file = file.option(key, value).map_err(invalid)?;
    }
    let warnings = file.load(&pipeline, name, transaction).map_err(invalid)?;
    if transaction.is_empty() && is_one_line {
        let detail = "the body is one line, with no rows below it; with curl, send a file by `--data-binary`, since `-d` drops its line ends";
        return Err(Problem::bad(Code::InvalidChange, detail));
    }
    Ok(warnings)
}

fn invalid(error: tallyflow_sources::Error) -> Problem {
    let problem = Problem::bad(error.code(), error.to_string());
    if error.code() == Code::MemoryLimit {
        problem.with_status(StatusCode::INSUFFICIENT_STORAGE)
    } else {
        problem
    }
}

/// The `charset` of the `Content-Type`.
fn charset(headers: &HeaderMap) -> Option<&str> {
    let mut parameters = header(headers, "content-type")?.split(';').filter_map(|part| part.split_once('='));
    let (_, charset) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(charset.trim().trim_matches('"'))
}

/// The format that the headers name. Without one, the text shows whether it is JSON.
fn format(headers: &HeaderMap, bytes: &[u8]) -> Result<Option<&'static str>, Problem> {
    // `request_bytes` would not bound what these unpack to.
    if COMPRESSED_SIGNATURES.iter().any(|magic| bytes.starts_with(magic)) {
        let detail = "the body must be CSV, JSON or JSON Lines, and not compressed";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", detail));
    }
    let media_type = header(headers, "content-type").and_then(|value| value.split(';').next());
    Ok(match &*media_type.unwrap_or_default().trim().to_ascii_lowercase() {
        "text/csv" => Some("csv"),
        "text/tab-separated-values" => Some("tsv"),
        "application/json" | "application/jsonl" | "application/x-ndjson" => Some("json"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use axum::http::Uri;
    use tallyflow::Engine;

    use super::*;
    use crate::options::Options;

    /// The net bytes that this thread allocates to look up names as the routes do.
    ///
    /// The engine's answers are allocated on its own thread and freed on this one, so a larger answer lowers the count.
    fn net_bytes_of_lookups(app: &App) -> i64 {
        let options = Parameters::of(&Uri::default(), OPTIONS).unwrap();
        let lookups = || {
            let mut body = Buffer::new(app);
            body.append(b"x\n1\n").unwrap();
            load(app, "t", &options, &HeaderMap::new(), body, &mut Transaction::new()).unwrap();
            Kind::Dataset.require(app, "t").unwrap();
            Kind::View.require(app, "main").unwrap();
            Kind::View.require(app, "missing").unwrap_err();
        };
        allocation_counter::measure(lookups).bytes_current
    }

    #[test]
    fn routes_that_name_one_dataset_or_view_do_not_fetch_the_others() {
        let app = App::new(Engine::builder().build().unwrap(), Options::default(), Default::default());
        let install = |document: &str| app.engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
        install("from: t");
        // The first calls set up what this thread then keeps.
        net_bytes_of_lookups(&app);
        let beside_one = net_bytes_of_lookups(&app);
        for number in 0..500 {
            install(&format!("views: {{extra{number}: {{from: t}}}}"));
        }
        let beside_many = net_bytes_of_lookups(&app);
        // A listing has over 100 bytes for each view. The margin is for the channels between the threads.
        assert!(beside_one.abs_diff(beside_many) < 20_000, "{beside_one} bytes, and then {beside_many}");
    }
}
