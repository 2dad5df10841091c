//! A file that is followed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use tallyflow::{Engine, Pipeline, Transaction};
use tempfile::TempDir;

use crate::support::{Live, load};

struct Log(TempDir);

impl Log {
    fn new(text: &str) -> Log {
        let log = Log(TempDir::new().unwrap());
        log.append("t.log", text);
        log
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    fn rotate(&self, name: &str, next: &str) {
        fs::rename(self.path("t.log"), self.path(name)).unwrap();
        self.append("t.log", next);
    }

    fn document(&self, keys: &str, options: &str) -> String {
        format!(
            "{{datasets: {{t: {{source: {{file: {:?}, {options}}}, {keys}}}}}, from: t}}",
            self.path("t.log")
        )
    }

    fn start(&self, keys: &str, options: &str, is_durable: bool) -> Live {
        Live::start(&self.document(keys, options), is_durable.then(|| self.path("store")).as_deref()).unwrap()
    }

    /// The values of `x` after a durable run that does not follow it.
    fn run(&self, options: &str) -> String {
        let pipeline = Pipeline::from_yaml(&self.document("", options)).unwrap();
        let engine =
            tallyflow_sources::register(Engine::builder()).dir(self.path("store")).build_inline().unwrap();
        engine.install(&pipeline).and_then(|()| engine.intake(&pipeline).load(Transaction::new())).unwrap();
        let rows = engine.view("main").unwrap().snapshot().unwrap().rows;
        Vec::from_iter(rows.iter().map(|row| row.get("x").unwrap().to_string())).join(" ")
    }
}

const STREAM: &str = "time: {field: at, lateness: 9999d}";

#[test]
fn a_half_written_line_waits_for_its_end() {
    let log = Log::new("id,x\n1,a\n");
    let live = log.start("", "", false);
    log.append("t.log", b"2,b\n3,\"c\n");
    live.becomes("1,a 2,b");
    log.append("t.log", b"\"\n4,caf\xc3");
    live.becomes("1,a 2,b 3,c\n");
    live.says("waits for its line end");
    log.append("t.log", b"\xa9\n");
    live.becomes("1,a 2,b 3,c\n 4,café");
    assert_eq!(live.engine.version().unwrap(), 4);
}

#[test]
fn a_saved_last_line_is_taken_and_corrected_if_it_goes_on() {
    let log = Log::new("id,x\n1,10\n2,2");
    let live = log.start("", "", false);
    assert_eq!(live.rows(), "1,10 2,2");
    log.append("t.log", "0");
    live.becomes("1,10 2,20");
    log.append("t.log", "\n3,30");
    live.becomes("1,10 2,20 3,30");
}

#[test]
fn json_lines_grow_from_an_empty_file() {
    let log = Log::new("");
    let live = log.start("", "", false);
    log.append("t.log", "{\"x\": 1}\n{\"x\": 2");
    live.becomes("1");
    log.append("t.log", "3}");
    live.becomes("1 23");
}

#[test]
fn a_file_saved_anew_is_one_version_with_only_its_differences() {
    let log = Log::new("id,x\n1,10\n2,20\n3,30\n");
    let live = log.start("key: id", "", false);
    let events = live.engine.subscribe("main").unwrap();
    fs::write(log.path("t.log"), "id,x\n1,10\n2,21\n4,40\n5,50\n").unwrap();
    live.becomes("1,10 2,21 4,40 5,50");
    log.append("new", "x,id\n10,1\n");
    fs::rename(log.path("t.log"), log.path("t.log~")).unwrap();
    fs::rename(log.path("new"), log.path("t.log")).unwrap();
    live.becomes("1,10");
    assert_eq!(Vec::from_iter(events.try_iter().map(|event| event.changes().len())), [3, 4, 3]);
}

#[test]
fn a_later_row_that_changes_a_type_changes_it_for_all() {
    let log = Log::new("id,x\n1,2\n");
    let live = log.start("", "", false);
    log.append("t.log", "2,0.5\n");
    live.becomes("1,2.0 2,0.5");
    log.append("t.log", "3,none\n");
    live.becomes("1,2 2,0.5 3,none");
}

#[test]
fn rotation_keeps_the_old_rows_and_the_last_lines_of_the_old_file() {
    let log = Log::new("id,x\n1,a\n");
    let live = log.start("", "", false);
    fs::rename(log.path("t.log"), log.path("t.log.1")).unwrap();
    log.append("t.log", "");
    log.append("t.log.1", "2,b\n");
    live.becomes("1,a 2,b");
    log.append("t.log.1", "3,c\n");
    log.append("t.log", "id,x\n4,d\n");
    live.becomes("1,a 2,b 3,c 4,d");
    log.append("t.log", "five,e\n");
    live.becomes("1,a 2,b 3,c 4,d five,e");
}

#[test]
fn a_log_that_is_emptied_in_place_needs_to_say_so() {
    let logs = [(); 2].map(|()| Log::new("at,x\n2026-01-01,1\n"));
    let [plain, appending] =
        [logs[0].start(STREAM, "", false), logs[1].start(STREAM, "onReplace: append", false)];
    logs.iter().for_each(|log| fs::write(log.path("t.log"), "at,x\n2026-01-02,2\n").unwrap());
    appending.becomes("2026-01-01T00:00:00Z,1 2026-01-02T00:00:00Z,2");
    plain.says("`onReplace: append` adds its rows");
}

#[test]
fn a_restart_takes_each_line_once_even_across_a_rotation() {
    let log = Log::new("id;x\n1;0,5\n");
    drop(log.start("", "", true));
    assert_eq!(log.start("", "", true).engine.version().unwrap(), 1);
    log.append("t.log", "2;1.000\n");
    assert_eq!(log.start("", "", true).rows(), "1,0.5 2,1000.0");
    log.append("t.log", "3;3\n");
    fs::rename(log.path("t.log"), log.path("t-2026.log")).unwrap();
    log.append("t.log", "id;x\n4;4\n");
    assert_eq!(log.start("", "", true).rows(), "1,0.5 2,1000.0 3,3.0 4,4.0");
}

#[test]
fn a_half_written_line_is_neither_repeated_nor_lost_between_runs_and_rotations() {
    for (options, first) in [("onReplace: append", "10"), ("", "10 2")] {
        let log = Log::new("id,x\n1,10\n2,2");
        assert_eq!(log.run(options), first);
        log.append("t.log", "0\n3,3");
        assert!(log.run(options).starts_with("10 20"));
        log.append("t.log", "0\n");
        log.rotate("t.log.1", "id,x\n4,40\n5,5");
        assert_eq!(log.run(options), "10 20 30 40");
        log.append("t.log", "0\n");
        assert_eq!(log.run(options), "10 20 30 40 50");
    }
}

#[test]
fn the_old_file_is_read_until_the_new_one_has_a_row() {
    let log = Log::new("id,x\n1,a\n");
    let live = log.start("", "", false);
    log.rotate("t.log.1", "id,x\n");
    for (line, rows) in [("2,b\n", "1,a 2,b"), ("3,c\n", "1,a 2,b 3,c")] {
        log.append("t.log.1", line);
        live.becomes(rows);
    }
    log.append("t.log", "4,d\n");
    live.becomes("1,a 2,b 3,c 4,d");
    live.says("has become t.log.1, so it is taken for a log");
    log.append("t.log", "5,\"e\n6,f\n");
    live.says("t.log, line 3: a quote or a bracket is still open");
    fs::remove_file(log.path("t.log")).unwrap();
    live.says("is gone");
}

#[test]
fn lines_that_a_rotation_has_put_out_of_reach_are_warned_of() {
    let log = Log::new("x\n1\n");
    log.run("");
    fs::File::options()
        .write(true)
        .open(log.path("t.log"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    log.rotate("t.log.2", "x\n2\n");
    log.rotate("t.log.1", "x\n3\n");
    log.start("", "", true).says("t.log.1 is newer than t.log.2, but is not read");
    log.rotate("elsewhere", "x\n4\n");
    log.start("", "onReplace: append", true).says("any last lines of it are missed");
}

#[test]
fn a_changed_option_reads_the_stored_rows_again() {
    let log = Log::new("x\n01/02/2026\n");
    assert_eq!(
        ["dateOrder: mdy", "dateOrder: dmy"].map(|options| log.run(options)),
        ["2026-01-02", "2026-02-01"]
    );
    log.rotate("t.log.1", "x\n01/03/2026\n");
    log.run("dateOrder: dmy");
    log.start("", "dateOrder: mdy", true).says("its options have changed");
}

/// A release must understand what every earlier one stored.
#[test]
fn a_position_of_the_first_format_is_understood() {
    let log = Log::new("id,x\n1,a\n2,b\n");
    let taken = format!(
        r#"{{"identity":null,"length":9,"checksum":{},"is_open":false,"has_older_rows":false}}"#,
        crc32fast::hash(b"id,x\n1,a\n")
    );
    let engine = Engine::builder().dir(log.path("store")).build_inline().unwrap();
    engine.commit(Transaction::new().position(r#"source file of ["t"]"#, taken)).unwrap();
    drop(engine);
    assert_eq!(log.start("", "", true).rows(), "2,b");
}

#[test]
fn a_bad_line_stops_the_source_or_is_counted() {
    let logs = [(); 2].map(|()| Log::new("id,x\n1,1\n"));
    let [stopping, skipping] =
        [0, 1].map(|at| logs[at].start("columns: {x: int}", ["", "onBadRecord: skip"][at], false));
    logs.iter().for_each(|log| log.append("t.log", "2,two\n3\n4,4\n"));
    skipping.becomes("1,1 4,4");
    skipping.says("t.log, line 3: column `x`");
    skipping.says("skipped 2: ");
    stopping.says("stopped: the source of `t`: ");
    stopping.says("t.log, line ");
    assert_eq!(stopping.rows(), "1,1");
}

#[test]
fn a_file_written_in_any_pieces_ends_as_it_would_load() {
    let text = "Sales\r\nid;name;x\r\n1;\"a\r\nb\";1\r\n2;é;2,5\r\n\r\n3;c;NA\r\n4;d;1.000,25\r\n";
    let expected = load("", "t.csv", text).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..12 {
            let expected = &expected;
            scope.spawn(move || {
                let (mut rng, log, mut rest) =
                    (fastrand::Rng::with_seed(seed), Log::new(""), text.as_bytes());
                let live = log.start("", "headerRow: 2", false);
                while !rest.is_empty() {
                    log.append("t.log", rest.split_off(..rng.usize(1..12).min(rest.len())).unwrap());
                    std::thread::sleep(std::time::Duration::from_millis(rng.u64(..200)));
                }
                let rows = || {
                    crate::support::lines(&live.engine.view("main").unwrap().snapshot().unwrap())
                        + &live.notices()
                };
                crate::support::eventually(rows, &**expected);
            });
        }
    });
}
