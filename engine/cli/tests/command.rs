//! The binary, as a user runs it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const DOCUMENT: &str = "
datasets:
  t: {key: [id], columns: {id: int, x: int}, source: {file: rows.txt, format: csv}}
views:
  ratios: {from: t, pipe: [{op: compute, as: ratio, expr: 6 / x}]}
";

const NOTE: &str = "note: `--dir` carries on from version";

struct Folder(TempDir);

/// The exit status, the standard output and the standard error.
type Outcome = (i32, String, String);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        std::fs::create_dir(folder.0.path().join("in")).unwrap();
        folder.with("in/doc.yaml", DOCUMENT).with("in/rows.txt", "id,x,note\n1,2,\"=1+1, or so\"\n2,-3,\n")
    }

    fn with(self, name: &str, text: &str) -> Folder {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn start(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, arguments: &str, input: &str) -> Outcome {
        let mut child = self.start(arguments);
        // It may have refused its arguments and gone already.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        finish(child)
    }
}

fn finish(child: Child) -> Outcome {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn set(id: i64, x: &str) -> String {
    format!("{{\"op\": \"upsert\", \"dataset\": \"t\", \"row\": {{\"id\": {id}, \"x\": {x}}}}}\n")
}

#[test]
fn rows_are_printed_in_each_format() {
    let printed = |flags: &str| Folder::new().run(&format!("run in/doc.yaml{flags}"), "").1;
    let objects =
        [r#"{"id":1,"x":2,"note":"=1+1, or so","ratio":3.0}"#, r#"{"id":2,"x":-3,"note":null,"ratio":-2.0}"#];
    assert_eq!(printed(""), "id,x,note,ratio\n1,2,\"'=1+1, or so\",3.0\n2,-3,,-2.0\n");
    assert_eq!(printed(" --raw-text --workers 2"), "id,x,note,ratio\n1,2,\"=1+1, or so\",3.0\n2,-3,,-2.0\n");
    assert_eq!(printed(" --format ndjson"), objects.join("\n") + "\n");
    assert_eq!(printed(" --format json"), format!("[\n  {}\n]\n", objects.join(",\n  ")));
    assert!(printed(" --format table").contains("│  1 ┆  2 ┆ =1+1, or so ┆   3.0 │"));
}

#[test]
fn data_is_loaded_after_the_sources() {
    let outcome = Folder::new().run("run in/doc.yaml --data t=-", r#"{"id": 1, "x": 4}"#);
    assert_eq!(outcome, (0, "id,x,note,ratio\n1,4,,1.5\n2,-3,,-2.0\n".into(), "".into()));
}

#[test]
fn a_refused_line_stops_the_run_unless_it_is_skipped_and_takes_no_version() {
    let input = format!("{}\n{}not json\n{}", set(1, "1"), set(1, "1.5"), set(1, "3"));
    let (status, events, message) = Folder::new().run("run in/doc.yaml --changes - --emit changes", &input);
    assert_eq!((status, events.lines().count()), (2, 2));
    assert_eq!(
        message,
        "error[wrong_type]: standard input, line 3: change 1: column `x`: the number 1.5 does not fit the type int\n"
    );

    let (status, events, messages) =
        Folder::new().run("run in/doc.yaml --changes - --emit changes --skip-bad", &input);
    assert!(status == 0 && events.lines().last().unwrap().contains(r#""version":3,"#), "{events}");
    assert!(
        messages.contains("line 3: change 1") && messages.contains("skipped[syntax]: standard input, line 4"),
        "{messages}"
    );
}

#[test]
fn a_line_past_the_limit_is_refused_by_name_and_the_next_is_still_read() {
    let input = format!("{}\n{}", "x".repeat(1_000), set(1, "6"));
    let (status, rows, message) =
        Folder::new().run("run in/doc.yaml --changes - --skip-bad --limit line_bytes=100", &input);
    assert!(status == 0 && rows.contains("1,6,,1.0") && message.lines().count() == 1, "{message}");
    assert!(message.contains("line 1: its length is past the limit `line_bytes`"), "{message}");
}

#[test]
fn a_view_that_is_failed_at_the_end_exits_with_one_and_prints_no_rows() {
    let (status, rows, message) = Folder::new().run("run in/doc.yaml --changes -", &set(2, "0"));
    assert_eq!((status, &*rows), (1, ""));
    assert!(
        message.contains(r#"stage 1 (compute), `ratio`: division by zero, in the row {"id":2,"x":0"#),
        "{message}"
    );
    assert_eq!(Folder::new().run("run in/doc.yaml --changes -", &(set(2, "0") + &set(2, "1"))).0, 0);
}

#[test]
fn each_event_is_flushed_before_more_input_comes() {
    let folder = Folder::new();
    let mut child = folder.start("run in/doc.yaml --changes - --emit changes");
    let (mut input, mut events) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    assert!(events.next().unwrap().unwrap().contains(r#""snapshot":true"#));
    input.write_all((set(3, "1") + "\n{\"op\": ").as_bytes()).unwrap();
    assert!(events.next().unwrap().unwrap().contains(r#""version":2"#));
    drop(input);
    assert_eq!(finish(child).0, 2);
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    for flags in ["", " --format table", " --emit changes"] {
        let folder = Folder::new();
        let mut child = folder.start(&format!("run in/doc.yaml --data t=-{flags}"));
        drop(child.stdout.take());
        child
            .stdin
            .take()
            .unwrap()
            .write_all(String::from_iter((0..5_000).map(|id| format!("{{\"id\": {id}}}\n"))).as_bytes())
            .unwrap();
        assert_eq!(finish(child), (0, "".into(), "".into()));
    }
}

#[test]
fn check_refuses_a_mistake_on_standard_error() {
    let folder = Folder::new().with("bad.yaml", "{from: t, pipe: {op: filter, where: lenght(x)}}");
    let (status, output, errors) = folder.run("check bad.yaml", "");
    assert!((status, &*output) == (2, "") && errors.contains("bad.yaml:1:37"), "{errors}");
    assert_eq!(folder.run("check in/doc.yaml", ""), (0, "in/doc.yaml: ok\n".into(), "".into()));
}

#[test]
fn an_undeclared_name_needs_data() {
    let folder = Folder::new().with("doc.yaml", "from: t");
    for arguments in ["run doc.yaml", "run doc.yaml --changes -"] {
        let (status, _, message) = folder.run(arguments, "");
        assert!(
            status == 2 && message.contains("unknown dataset `t`") && message.contains("--data"),
            "{message}"
        );
    }
    assert_eq!(folder.run("run doc.yaml --changes -", &set(1, "2")), (0, "id,x\n1,2\n".into(), "".into()));
    let (status, _, warning) = folder.run("check doc.yaml", "");
    assert!(status == 0 && warning.starts_with("warning[unknown_dataset]"), "{warning}");
}

#[test]
fn bad_flags_and_missing_files_are_refused_by_name() {
    let refused = [
        ("run nowhere.yaml", "nowhere.yaml"),
        ("run in/doc.yaml --data t=nowhere.csv", "nowhere.csv"),
        ("run in/doc.yaml --data u=in/rows.txt", "unknown dataset `u`"),
        ("run in/doc.yaml --changes nowhere.ndjson", "nowhere.ndjson"),
        ("run in/doc.yaml --view ratio", "did you mean `ratios`?"),
        ("run in/doc.yaml --workers 0", "`workers`"),
        ("run in/doc.yaml --data t=- --changes -", "only once"),
        ("run in/doc.yaml --emit changes --format csv", "`ndjson`"),
        ("run in/doc.yaml --limit document_bytes=10", "`document_bytes`"),
    ];
    for (arguments, words) in refused {
        let (status, output, message) = Folder::new().run(arguments, "");
        assert!(status == 2 && output.is_empty() && message.contains(words), "{arguments}: {message}");
    }
}

#[test]
fn explain_and_stats_describe_each_stage() {
    assert!(Folder::new().run("explain in/doc.yaml", "").1.contains("stage 1 compute `ratio`"));
    let (_, _, stats) = Folder::new().run("run in/doc.yaml --stats --changes -", "");
    assert!(
        stats.contains("dataset t: 2 rows")
            && stats.contains("│ 1 compute ┆       2 ┆        2 ┆               2 ┆"),
        "{stats}"
    );
}

const MINUTES: &str = "
datasets:
  t: {columns: {ts: {type: timestamp, unit: s}, x: int}, closed: true, keepRows: false, time: {field: ts}}
from: t
emit: final
onError: skip
pipe:
  - {op: timeBucket, field: ts, interval: 1m, as: minute}
  - {op: aggregate, keys: minute, aggs: {fn: sum, expr: 12 / x}}
  - {op: project, select: sum}
";

fn events(rows: &[(i64, i64)]) -> String {
    rows.iter()
        .map(|(ts, x)| {
            format!("{{\"op\": \"insert\", \"dataset\": \"t\", \"row\": {{\"ts\": {ts}, \"x\": {x}}}}}\n")
        })
        .collect()
}

#[test]
fn final_rows_are_printed_to_the_end_with_warnings_of_what_was_left_out() {
    let (folder, input) =
        (Folder::new().with("doc.yaml", MINUTES), events(&[(0, 1), (61, 2), (5, 1), (62, 0)]));
    let (status, csv, warnings) = folder.run("run doc.yaml --changes -", &input);
    assert_eq!((status, &*csv), (0, "sum\n12.0\n6.0\n"));
    assert!(
        warnings.contains("`t` dropped rows: 1 behind the watermark")
            && warnings.contains("division by zero"),
        "{warnings}"
    );
    assert_eq!(
        folder.run("run doc.yaml --changes - --format json", &input).1,
        "[\n  {\"sum\":12.0},\n  {\"sum\":6.0}\n]\n"
    );
}

#[test]
fn final_row_is_printed_while_the_input_is_still_open() {
    let folder = Folder::new().with("doc.yaml", MINUTES);
    let mut child = folder.start("run doc.yaml --changes - --format ndjson");
    child.stdin.as_mut().unwrap().write_all(events(&[(0, 1), (60, 1)]).as_bytes()).unwrap();
    assert_eq!(
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(),
        r#"{"sum":12.0}"#
    );
    assert_eq!(finish(child).0, 0);
}

#[test]
fn run_with_a_folder_carries_on_and_leaves_open_buckets_open() {
    let folder = Folder::new().with("doc.yaml", MINUTES);
    let run = |flags: &str, rows| {
        folder.run(&format!("run doc.yaml --dir state --changes -{flags}"), &events(rows))
    };
    assert_eq!(run("", &[(0, 1), (60, 2)]), (0, "sum\n12.0\n".into(), String::new()));
    assert_eq!(
        run(" --workers 2", &[(70, 3), (120, 4)]),
        (
            0,
            "sum\n10.0\n".into(),
            format!("{NOTE} 3; the last line of `--changes` to be applied was line 2 of its input\n")
        )
    );
    assert_eq!(run(" --after 0", &[]).1, "sum\n12.0\n10.0\n");
}

#[test]
fn run_that_stopped_at_a_bad_line_goes_on_from_that_line() {
    let line = |x: &str| format!("{{\"op\": \"insert\", \"dataset\": \"t\", \"row\": {{\"x\": {x}}}}}\n");
    let folder = Folder::new().with("doc.yaml", "from: t");
    let run = |lines: &[&str]| {
        folder.run("run doc.yaml --dir state --changes -", &String::from_iter(lines.iter().map(|x| line(x))))
    };
    assert_eq!(run(&["1", "2", "oops", "4"]).0, 2);
    let (status, _, refusal) = run(&["1", "9", "3", "4"]);
    assert!(
        status == 2 && refusal.contains("up to line 2 and then stopped, but those lines have changed"),
        "{refusal}"
    );
    let (status, rows, note) = run(&["1", "2", "3", "4"]);
    assert!((status, &*rows) == (0, "x\n1\n2\n3\n4\n") && note.contains("goes on from line 3"), "{note}");
    // That run came to its end, so the next input is a new one.
    assert_eq!(run(&["1", "oops"]).0, 2);
    let (_, rows, warning) = run(&["5"]);
    assert!(rows == "x\n1\n2\n3\n4\n1\n5\n" && warning.contains("all of it is applied"), "{rows}{warning}");
}

#[test]
fn late_row_is_warned_of_at_once_and_an_idle_producer_is_not_waited_for() {
    let document = "{datasets: {t: {columns: {ts: {type: timestamp, unit: s}}, time: {field: ts, by: x, idle: 100ms}}}, \
                    from: t, emit: final}";
    let folder = Folder::new().with("doc.yaml", document);
    let mut child = folder.start("run doc.yaml --changes - --format ndjson");
    child.stdin.as_mut().unwrap().write_all(events(&[(10, 1), (20, 2), (5, 2)]).as_bytes()).unwrap();
    let warning = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(warning.contains("at 1970-01-01T00:00:05Z; the watermark is 1970-01-01T00:00:10Z"), "{warning}");
    let row = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!((&*row, finish(child).0), (r#"{"ts":"1970-01-01T00:00:10Z","x":1}"#, 0));
}

#[test]
fn control_characters_that_a_message_quotes_do_not_reach_the_terminal() {
    for (document, file) in [
        ("{datasets: {t: {columns: {x: int}}}, from: t}", "x\n\x1b[2J\n"),
        ("{datasets: {t: {columns: {x: int}, closed: true}}, from: t}", "x,\x1b[2J\n1,2\n"),
        ("{from: t, pipe: {op: compute, as: y, expr: cast(x as int)}}", "x\n\x1b[2J\u{9b}2J\n"),
        ("{from: t, pipe: {op: drop, columns: y}}", "\x1b[2J,b\n1,2\n"),
        ("{from: t, pipe: {op: \"\\e[2J\"}}", "x\n1\n"),
    ] {
        let folder = Folder::new().with("doc.yaml", document).with("t.csv", file);
        let (status, _, message) = folder.run("run doc.yaml --data t=t.csv", "");
        assert!(
            status > 0 && message.contains("[2J") && !message.contains(['\x1b', '\u{9b}']),
            "{message:?}"
        );
    }
}

#[test]
fn run_with_a_folder_loads_its_files_only_once() {
    let folder = Folder::new().with("doc.yaml", "from: t").with("rows.csv", "x\n1\n");
    assert_eq!(
        folder.run("run doc.yaml --dir state --data t=rows.csv", ""),
        (0, "x\n1\n".into(), String::new())
    );
    assert_eq!(folder.run("run doc.yaml --dir state", ""), (0, "x\n1\n".into(), format!("{NOTE} 1\n")));
    let (status, rows, warning) = folder.run("run doc.yaml --dir state --data t=rows.csv", "");
    assert!(status == 0 && rows == "x\n1\n" && warning.contains("its `--data` is not loaded"), "{warning}");
    let folder = folder.with("doc.yaml", "{from: t, pipe: {op: union, dataset: u}}");
    assert_eq!(folder.run("run doc.yaml --dir state --data t=rows.csv --data u=rows.csv", "").1, "x\n1\n1\n");
}

#[test]
fn folder_that_another_run_has_open_is_refused() {
    let folder = Folder::new();
    let mut first = folder.start("run in/doc.yaml --dir state --changes - --emit changes");
    BufReader::new(first.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let (status, _, message) = folder.run("run in/doc.yaml --dir state", "");
    assert_eq!((status, &*message), (2, "error[locked]: state is in use by another engine\n"));
    assert_eq!(finish(first).0, 0);
}

#[test]
fn an_ambiguous_file_is_settled_by_an_option() {
    let folder = Folder::new().with("doc.yaml", "from: t").with("t.csv", "day\n01/02/2026\n");
    let (status, _, errors) = folder.run("run doc.yaml --data t=t.csv", "");
    assert!(status == 2 && errors.contains("`dateOrder`") && errors.contains("--data-option"), "{errors}");
    assert_eq!(
        folder.run("run doc.yaml --data t=t.csv --data-option dateOrder=mdy", "").1,
        "day\n2026-01-02\n"
    );
}

#[test]
fn a_mistake_in_a_source_is_shown_without_its_password() {
    for (source, cause) in [
        ("{postgres: 'postgres://me:hunter2@db/x', tabel: t}", "did you mean `table`"),
        ("{postgres: \"password='a hunter2' host=db\", tabel: t}", "did you mean `table`"),
        ("{postgres: \"password = hunter2 host=db\", tabel: t}", "did you mean `table`"),
        ("{postgres: \"password='a\\\\' hunter2' host=db\", tabel: t}", "did you mean `table`"),
        ("'postgres://me:hunter2@db/x'", "expected a map"),
        ("{file: t.csv, dateOrder: dym}", "`dateOrder` must be"),
    ] {
        let folder =
            Folder::new().with("doc.yaml", &format!("{{datasets: {{t: {{source: {source}}}}}, from: t}}"));
        let (status, _, errors) = folder.run("check doc.yaml", "");
        assert!(status == 2 && errors.contains(cause) && !errors.contains("hunter2"), "{errors}");
    }
}

#[test]
fn following_prints_each_change_and_stops_at_a_bad_line() {
    let folder = Folder::new();
    let mut child = folder.start("run in/doc.yaml --follow --emit changes");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(r#""version":1,"snapshot":true"#));
    let mut file = std::fs::File::options().append(true).open(folder.0.path().join("in/rows.txt")).unwrap();
    file.write_all(b"3,3,\n").unwrap();
    assert!(lines.next().unwrap().contains(r#"{"op":"add","row":{"id":3,"x":3,"note":null,"ratio":2.0}}"#));
    file.write_all(b"4\n").unwrap();
    let (status, _, errors) = finish(child);
    assert!(status == 2 && errors.contains("rows.txt, line 5: the header has 3 cells"), "{errors}");
}

#[test]
fn a_run_that_is_refused_for_its_flags_leaves_the_stored_document_alone() {
    let ordinary = "{datasets: {t: {time: {field: at}}}, from: t}";
    let folder = Folder::new()
        .with("plain.yaml", ordinary)
        .with("final.yaml", &ordinary.replace("from", "emit: final, from"));
    let insert = |day| {
        format!("{{\"op\": \"insert\", \"dataset\": \"t\", \"row\": {{\"at\": \"2026-03-0{day}\"}}}}\n")
    };
    let run = "run final.yaml --dir store --changes -";
    assert_eq!(folder.run(run, &(insert(1) + &insert(2))).1, "at\n2026-03-01T00:00:00Z\n");
    for flags in ["--view nope", "--after 1"] {
        assert_eq!(folder.run(&format!("run plain.yaml --dir store {flags}"), "").0, 2);
    }
    let (_, rows, errors) = folder.run(&format!("{run} --format json"), &(insert(3) + "{bad\n"));
    assert_eq!(rows, "[\n  {\"at\":\"2026-03-02T00:00:00Z\"}\n]\n");
    assert!(
        errors.contains("from version 3; the last line of `--changes` to be applied was line 2"),
        "{errors}"
    );
}

#[test]
fn schema_has_each_stage_and_source_with_its_keys() {
    let schema: serde_json::Value = serde_json::from_str(&Folder::new().run("schema", "").1).unwrap();
    let keys = |object: &serde_json::Value| {
        Vec::from_iter(object["properties"].as_object().unwrap().keys().cloned())
    };
    let stages = schema["definitions"]["stage"]["allOf"].as_array().unwrap();
    let top = stages.iter().find(|stage| stage["if"]["properties"]["op"]["const"] == "topPerGroup").unwrap();
    assert_eq!(keys(&top["then"]), ["by", "n", "op", "partitionBy"]);
    assert!(keys(&schema["definitions"]["source"]["anyOf"][0]).contains(&"dateOrder".into()));
}

#[cfg(unix)]
#[test]
fn bash_completes_a_flag() {
    let script = Folder::new().run("completions bash", "").1
        + "COMP_WORDS=(tallyflow serve --li); COMP_CWORD=2; _tallyflow tallyflow --li serve; echo ${COMPREPLY[@]}";
    let completed = Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&completed), "--listen --limit\n");
}
