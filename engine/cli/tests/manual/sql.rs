//! The SQL in the manual, and its table of functions.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tallyflow::{Engine, Pipeline, Row};

use crate::pages::{blocks, read, root};

fn sql(query: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
    command.args(["sql", query]);
    command
}

#[test]
fn first_example_prints_the_table_that_is_shown_and_follows_the_file() {
    let ([command, ..], [table, _]) = (blocks::<4>("README.md", "sh"), blocks("README.md", "text"));
    let query = command.strip_prefix("cargo run -- sql --follow \"").unwrap().strip_suffix("\"\n").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("examples/sales/sales.csv");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, read("examples/sales/sales.csv")).unwrap();

    let mut command = sql(query);
    command.args(["--follow", "--format", "table"]).current_dir(&folder).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = Vec::from_iter(lines.by_ref().take(table.lines().count()));
    std::fs::File::options().append(true).open(file).unwrap().write_all(b"5,west,150.00,100.00\n").unwrap();
    let west = lines.find(|line| line.contains("west"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(first, Vec::from_iter(table.lines()));
    assert_eq!(west.unwrap(), "│ west   ┆  90.00 ┆    2 │");
}

#[test]
fn statements_give_the_rows_that_are_shown() {
    let [ranking, _, above, best] = blocks("docs/sql.md", "text");
    let engine = Engine::builder().build_inline().unwrap();
    let line = |row: &Row| Vec::from_iter(row.values().map(|value| value.to_string())).join(" ") + "\n";
    for (statements, shown) in blocks::<3>("docs/sql.md", "sql").into_iter().zip([ranking, above, best]) {
        let mut rows = Vec::new();
        for statement in statements.split_terminator(";\n") {
            rows = engine.sql(statement, &[]).unwrap().rows;
        }
        assert_eq!(String::from_iter(rows.iter().map(line)), shown);
    }
}

#[test]
fn final_view_in_sql_is_taken_over_the_stream_that_is_shown() {
    let ([document, _, _], [statement]) = (blocks("docs/time.md", "yaml"), blocks("docs/time.md", "sql"));
    let engine = Engine::builder().build_inline().unwrap();
    engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
    engine.drop_view("popular").unwrap();
    engine.sql(&statement, &[]).unwrap();
    assert!(engine.view("popular").unwrap().is_final());
}

#[test]
fn mistake_is_marked_as_shown() {
    let [_, shown, _, _] = blocks("docs/sql.md", "text");
    let query = shown.lines().find_map(|line| line.strip_prefix("1 | ")).unwrap();
    assert_eq!(String::from_utf8(sql(query).current_dir(root()).output().unwrap().stderr).unwrap(), shown);
}

/// `TALLYFLOW_WRITE_MANUAL=1` prints the tables into the page.
#[test]
fn page_of_functions_has_the_table_of_functions() {
    let (page, tables) = (read("docs/functions.md"), tallyflow_operators::expr::library::manual());
    let (start, end) = (page.find("\n## Choices").unwrap(), page.find("\n## Parts and units").unwrap());
    if std::env::var_os("TALLYFLOW_WRITE_MANUAL").is_some() {
        let page = [&page[..start], &tables, &page[end..]].concat();
        return std::fs::write(root().join("docs/functions.md"), page).unwrap();
    }
    assert_eq!(page[start..end], tables);
}
