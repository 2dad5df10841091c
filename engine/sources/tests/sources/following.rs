//! A file that is followed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use tallyflow::{Engine, Pipeline, Transaction};
use tempfile::TempDir;

use crate::support::{Live, eventually, load};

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

    /// Replaces a file by its gzip.
    fn pack(&self, name: &str) {
        let packed = fs::File::create(self.path(&format!("{name}.gz"))).unwrap();
        let mut encoder = flate2::write::GzEncoder::new(packed, Default::default());
        encoder.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        encoder.finish().unwrap();
        fs::remove_file(self.path(name)).unwrap();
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
    live.becomes("10,1");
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
fn a_log_loses_nothing_to_several_rotations_and_packing_between_runs() {
    for names in
        [["t.log.3", "t.log.2", "t.log.1"], ["t-2026-01-30.log", "t-2026-01-31.log", "t-2026-02-01.log"]]
    {
        for packed in 0..3 {
            let log = Log::new("x\n1\n");
            log.append(&names[0].replace('3', "4").replace("01-40", "01-29"), "x\n0\n");
            assert_eq!(log.run(""), "1");
            log.append("t.log", "2");
            for (name, next) in names.iter().zip(["x\n3\n", "x\n4", "x\n5\n"]) {
                log.rotate(name, next);
            }
            log.append("t-errors.log", "x\n9\n");
            for name in &names[..packed] {
                log.pack(name);
            }
            assert_eq!([log.run(""), log.run("")], ["1 2 3 4 5"; 2], "{names:?}, {packed} packed");
        }
    }
}

#[test]
fn a_log_that_is_copied_and_emptied_loses_nothing() {
    let log = Log::new("x\n1\n");
    log.run("onReplace: append");
    log.append("t.log", "2\n");
    fs::copy(log.path("t.log"), log.path("t.log.1")).unwrap();
    fs::write(log.path("t.log"), "").unwrap();
    assert_eq!(log.run("onReplace: append"), "1 2");
    log.append("t.log", "x\n3\n");
    assert_eq!(log.run("onReplace: append"), "1 2 3");
}

#[test]
fn a_backup_does_not_make_a_saved_file_a_log() {
    let log = Log::new("x\n1\n");
    log.run("");
    for name in ["t (2).log", "t.copy"] {
        fs::copy(log.path("t.log"), log.path(name)).unwrap();
    }
    log.pack("t.copy");
    fs::write(log.path("t.log"), "x\n2\n").unwrap();
    assert_eq!(log.run(""), "2");
}

#[test]
fn lines_that_a_rotation_has_put_out_of_reach_are_warned_of() {
    let log = Log::new("x\n1\n");
    log.run("");
    log.rotate("elsewhere", "x\n2\n");
    log.start("", "onReplace: append", true).says("any last lines of it are missed");
    log.append("t.log.1.zst", "?");
    log.rotate("elsewhere", "x\n3\n");
    let live = log.start("", "", true);
    live.says("any last lines of it are missed");
    assert_eq!(live.rows(), "1 2 3");
}

#[test]
fn a_dataset_equals_the_file_that_its_document_now_names() {
    let log = Log::new("x\n2\n");
    log.append("t-2025.log", "x\n1\n");
    let older = log.document("", "").replace("t.log", "t-2025.log");
    assert_eq!(Live::start(&older, Some(&log.path("store"))).unwrap().rows(), "1");
    assert_eq!(log.run(""), "2");
}

#[test]
fn a_column_of_codes_stays_text_in_the_next_file() {
    let log = Log::new("x\n007\n");
    log.run("");
    log.rotate("t.log.1", "x\n1.50\n2\n");
    assert_eq!(log.run(""), "007 1.50 2");
}

#[test]
fn a_key_that_repeated_as_a_file_grew_does_not_stop_it_being_read_again() {
    let log = Log::new("id,x\n1,a\n");
    drop(log.start("key: id", "", true));
    log.append("t.log", "1,b\n");
    assert_eq!(log.start("key: id", "", true).rows(), "1,b");
    assert_eq!(log.start("key: id", "decimal: comma", true).rows(), "1,b");
    assert_eq!(log.start("key: id", "onReplace: append", false).rows(), "1,b");
}

#[test]
fn a_file_that_grows_keeps_its_guessed_encoding() {
    let log = Log::new("");
    log.append("t.log", b"x\ncaf\xe9 cr\xe8me\n");
    assert_eq!(log.run("onReplace: append"), "café crème");
    log.append("t.log", encoding_rs::WINDOWS_1251.encode(&"Доставка до двери ".repeat(20)).0);
    log.append("t.log", "\n");
    assert_eq!(log.run("onReplace: append").matches("caf").count(), 1);
}

#[test]
fn totals_and_times_are_read_as_a_file_grows() {
    let log = Log::new("id,x\n1,$1.50\n");
    let live = log.start("", "", false);
    log.append("t.log", "2,$2.00\nTotal,$3.50\nEND\n3,($1.00)\n");
    live.becomes("1,1.50 2,2.00 3,-1.00");

    let log = Log::new("{\"x\": \"2026-01-01\"}\n");
    assert_eq!(log.run(""), "2026-01-01");
    log.append("t.log", "{\"x\": \"2026-01-01T03:00+01:00\"}\n");
    assert_eq!(log.run(""), "2026-01-01T00:00:00Z 2026-01-01T02:00:00Z");
    log.append("t.log", "{\"x\": \"never\"}\n");
    assert_eq!(log.run(""), "2026-01-01 2026-01-01T03:00+01:00 never");
}

/// Waits for reads to be stale for a reason that has these words, or else to be current.
#[track_caller]
fn is_stale_for(live: &Live, words: Option<&str>) {
    let look = || {
        let stale = live.engine.view("main").unwrap().snapshot().unwrap().stale;
        let reason = stale.first().map(|stale| stale.reason.clone());
        reason.map(|reason| words.filter(|words| reason.contains(words)).map_or(reason, str::to_owned))
    };
    eventually(look, words.map(str::to_owned));
}

#[test]
fn a_file_saved_with_a_mistake_is_stale_until_it_is_corrected() {
    let log = Log::new("id,x\n1,a\n");
    let live = log.start("key: id", "", false);
    let mut rows = "1,a".to_owned();
    for (mistake, reason) in
        [("id,x\n2,a\n2,b\n", "the key 2 was already used"), ("id,x\n3\n", "this row has 1")]
    {
        fs::write(log.path("t.log"), mistake).unwrap();
        is_stale_for(&live, Some(reason));
        assert_eq!(live.rows(), rows);
        rows += "a";
        fs::write(log.path("t.log"), format!("id,x\n{rows}\n")).unwrap();
        live.becomes(&rows);
        is_stale_for(&live, None);
    }
}

#[test]
fn a_file_is_stale_while_it_is_missing_or_a_quote_is_open() {
    let log = Log::new("id,x\n1,a\n");
    let live = log.start("", "", true);
    fs::rename(log.path("t.log"), log.path("away")).unwrap();
    is_stale_for(&live, Some("is gone"));
    fs::rename(log.path("away"), log.path("t.log")).unwrap();
    is_stale_for(&live, None);

    log.append("t.log", "2,\"b\nc\n");
    is_stale_for(&live, Some("line 3: a quote or a bracket is still open"));
    drop(live);
    let live = log.start("", "", true);
    assert!(live.engine.view("main").unwrap().snapshot().unwrap().stale[0].reason.contains("still open"));
    log.append("t.log", "\"\n");
    live.becomes("1,a 2,b\nc\n");
    is_stale_for(&live, None);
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

/// The values of `x` that a file gives, from a position as the first release wrote it after what was `stored`.
fn resumed_from_the_first_format(stored: &str, added: &str, is_rotated: bool) -> String {
    let log = Log::new("");
    log.run("");
    leave_first_format(&log, stored, is_rotated);
    log.append("t.log", added);
    log.run("")
}

fn leave_first_format(log: &Log, stored: &str, is_rotated: bool) {
    let (length, checksum) = (stored.len(), crc32fast::hash(stored.as_bytes()));
    let taken = format!(
        r#"{{"identity":null,"length":{length},"checksum":{checksum},"is_open":false,"has_older_rows":{is_rotated}}}"#
    );
    let engine = Engine::builder().dir(log.path("store")).build_inline().unwrap();
    engine.commit(Transaction::new().position(r#"source file of ["t"]"#, taken)).unwrap();
    drop(engine);
    log.append("t.log", stored);
}

/// A release must understand what every earlier one stored.
#[test]
fn a_position_of_the_first_format_is_understood() {
    for stored in ["id,x\n1,a\n", "id,x\n1,a\nid,x\n", "id,x\nTotal,a\n"] {
        assert_eq!(resumed_from_the_first_format(stored, "2,b\n", false), "b");
    }
    assert_eq!(resumed_from_the_first_format("r,x\na,1\n", "b,2\nTotal,3\n", false), "2");
}

#[test]
fn what_the_first_release_misread_is_kept_and_stale_until_it_is_asked_to_load_it_anew() {
    for (declared, stored, rows) in
        [("columns: {amt: int}", "Amt\n5\n6\n", "5 6"), ("", "r,x\na,5\nb,6\nTotal,11\n", "a,5 b,6")]
    {
        let log = Log::new("");
        drop(log.start(declared, "", true));
        leave_first_format(&log, stored, false);
        let engine = Engine::builder().dir(log.path("store")).build_inline().unwrap();
        engine.commit(Transaction::new().insert("t", serde_json::json!({"amt": 99}))).unwrap();
        drop(engine);

        let stale = |live: &Live| live.engine.view("main").unwrap().snapshot().unwrap().stale;
        for _ in 0..2 {
            let live = log.start(declared, "", true);
            assert_eq!(live.rows(), "99");
            assert!(stale(&live)[0].reason.contains("give the source another option"));
        }
        let live = log.start(declared, "format: csv", true);
        assert_eq!((&*live.rows(), stale(&live).len()), (rows, 0));
    }
}

#[test]
fn what_the_first_release_stored_as_text_goes_on_as_text() {
    assert_eq!(resumed_from_the_first_format("x\n$1\n", "$2\n", false), "$2");
    assert_eq!(resumed_from_the_first_format("x\n$1\n", "$2\n", true), "$2");
    assert_eq!(resumed_from_the_first_format("x,n\n1,1\nTotal,1\n", "2.0,1\n2,1\n", true), "2.0 2");
    let row = "{\"x\": \"2026-01-01T01:00+01:00\"}\n";
    assert_eq!(resumed_from_the_first_format(row, row, true), "2026-01-01T01:00+01:00");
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
