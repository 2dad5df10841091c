//! `tallyflow sql`, as a user runs it.

use std::process::Command;

/// Runs a query in a folder that has some files. Gives the exit status, and all that it prints.
fn sql(query: &str, flags: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("Sales 2026.csv", "Day;Region;Revenue\n01/02/2026;north;1,5\n01/03/2026;south;2\n");
    write("regions.ndjson", "{\"name\": \"north\", \"head\": \"=ann\"}\n");
    write("empty.csv", "y\n");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
    let output =
        command.args(["sql", query]).args(flags.split_whitespace()).current_dir(&folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

const BY_DAY: &str = "--data-option dateOrder=dmy";

#[test]
fn files_are_read_as_people_save_them_and_joined() {
    let query = "select month(day), revenue * 2 as twice, head from 'Sales 2026.csv' left join 'regions.ndjson' on name = region";
    for workers in [1, 3] {
        let printed = sql(query, &format!("{BY_DAY} --workers {workers}"));
        assert_eq!(printed, (0, "month,twice,head\n2,3.0,'=ann\n3,4.0,\n".into()));
    }
}

#[test]
fn table_is_given_by_a_flag_or_is_not_needed() {
    assert_eq!(sql("select count(*) from r", "--data r=regions.ndjson"), (0, "count\n1\n".into()));
    assert_eq!(sql("select 7 / 2 as half;", "--format ndjson"), (0, "{\"half\":3}\n".into()));
}

#[test]
fn mistakes_are_named() {
    for (query, flags, status, words) in [
        ("select * from regions", "", 2, "name a file in single quotes"),
        ("select * from 'region.ndjson'", "", 2, "region.ndjson"),
        ("select * from 'Sales 2026.csv'", "", 2, "dateOrder"),
        ("select haed from 'regions.ndjson'", "", 2, "did you mean `head`?"),
        ("select 1 / (revenue - 2) from 'Sales 2026.csv'", BY_DAY, 1, "division by zero"),
        ("select x from 'empty.csv'", "", 2, "unknown column `x`"),
        ("drop table t", "", 2, "must be a query"),
    ] {
        let printed = sql(query, flags);
        assert!(printed.0 == status && printed.1.contains(words), "{query}: {printed:?}");
    }
}
