//! Input that swells and readers who stall, in processes that have little memory and no flag.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::*;

const ROWS: &str = "POST /v1/datasets/t/rows";
const CHANGES: &str = "POST /v1/transactions";

/// A server under 120 MB, with the dataset `t` and the view `all`.
fn small_server(declaration: &str) -> Server {
    let server = Server::start(&mut within(120, "serve --listen 127.0.0.1:0"));
    server.send("PUT /v1/datasets/t", declaration).ok();
    server.send("PUT /v1/views/all", "from: t").ok();
    server
}

/// The exit status, the output and the errors of `run` in a folder.
fn run(megabytes: usize, folder: &Path, document: &str, flags: &str) -> (Option<i32>, String, String) {
    fs::write(folder.join("doc.yaml"), document).unwrap();
    let output = within(megabytes, &format!("run doc.yaml {flags}")).current_dir(folder).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), out, errors)
}

fn resident_bytes(server: &Server) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1_024
}

/// Sends a request, reads the first byte of the reply and no more.
fn stall(server: &Server, path: &str) -> TcpStream {
    let address = server.url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nhost: {address}\r\n\r\n").unwrap();
    socket.read_exact(&mut [0]).unwrap();
    socket
}

fn insert(row: Value) -> String {
    json!({"op": "insert", "dataset": "t", "row": row}).to_string()
}

#[test]
fn bodies_that_swell_are_refused_and_the_server_carries_on() {
    let server = small_server("{}");
    let wide = String::from_iter((0..400_000).map(|n| format!("\"{n}\":0,")));
    let bodies = [
        (ROWS, format!("x\n{}", "1\n".repeat(8 << 20))),
        (ROWS, format!("x\n{}", "1\n".repeat(2 << 20))),
        (ROWS, format!("[{}{{}}]", "{},".repeat(2 << 20))),
        (CHANGES, format!(r#"{{"op": "insert", "dataset": "t", "row": {{{wide}"y":0}}}}"#)),
        (CHANGES, format!("[{}]", " ".repeat(40 << 20))),
    ];
    for (route, body) in bodies {
        let problem = server.send(route, body).refused(507, "`memory_bytes`");
        assert_eq!(problem["code"], "memory_limit");
        assert!(problem["detail"].as_str().unwrap().starts_with("the body"), "{problem}");
    }
    server.send(&format!("{ROWS}?delimiter=,"), ",".repeat(8 << 20)).refused(400, "at most 100000 columns");
    server.send(ROWS, "x\n1\n").ok();
    assert_eq!(server.rows("all"), json!([{"x": 1}]));
}

#[test]
fn bodies_share_one_bound_that_leaves_room_for_a_small_write() {
    let server = small_server("key: id");
    let address = server.url.trim_start_matches("http://");
    let mut upload = TcpStream::connect(address).unwrap();
    write!(upload, "{CHANGES} HTTP/1.1\r\nhost: {address}\r\ncontent-length: 20000001\r\n\r\n").unwrap();
    upload.write_all(&vec![b' '; 20_000_000]).unwrap();
    eventually(|| server.get("/metrics").text.contains("tallyflow_pending_bytes 20000000").then_some(()));

    let large = format!("[{}]", " ".repeat(10_000_000));
    server.send(CHANGES, &large).refused(429, "`memory_bytes`");
    server.commit(r#"{"op": "delete", "dataset": "t", "row": {"id": 1}}"#);
    drop(upload);
    eventually(|| (server.send(CHANGES, &large).status == 200).then_some(()));
}

#[test]
fn files_that_swell_are_refused_by_name() {
    let folder = tempdir().unwrap();
    // A gzip file may have any number of members.
    let mut member = GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all("1\n".repeat(1 << 19).as_bytes()).unwrap();
    fs::write(folder.path().join("t.csv.gz"), member.finish().unwrap().repeat(400)).unwrap();

    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet();
    let text = "x".repeat(32_000);
    for row in 0..9_000 {
        sheet.write(row, 0, &text).unwrap();
    }
    book.save(folder.path().join("t.xlsx")).unwrap();

    for megabytes in [120, 1_000] {
        for file in ["t.csv.gz", "t.xlsx"] {
            let as_data = run(megabytes, folder.path(), "from: t", &format!("--data t={file}"));
            let document = format!("{{datasets: {{t: {{source: {{file: {file}}}}}}}, from: t}}");
            for (status, _, errors) in [as_data, run(megabytes, folder.path(), &document, "")] {
                let names_all = ["error[memory_limit]", file, "`memory_bytes`"].map(|it| errors.contains(it));
                assert_eq!((status, names_all), (Some(2), [true; 3]), "{errors}");
            }
        }
    }
}

#[test]
fn line_of_changes_that_is_too_long_for_the_memory_can_be_skipped() {
    let folder = tempdir().unwrap();
    let lines = [insert(json!({"x": "x".repeat(1_000)})).repeat(100_000), insert(json!({"x": 2}))];
    fs::write(folder.path().join("changes"), lines.join("\n")).unwrap();
    let (status, out, errors) = run(120, folder.path(), "from: t", "--changes changes --skip-bad");
    assert_eq!((status, &*out), (Some(0), "x\n2\n"), "{errors}");
    assert!(errors.contains("skipped[memory_limit]: changes, line 1"), "{errors}");
}

#[test]
fn file_that_fits_is_not_refused() {
    let folder = tempdir().unwrap();
    let rows = (0..800_000i64).map(|n| format!("{},{},{n}\n", 5_000_000_000 + n, 7_000_000_000 + n % 1_000));
    fs::write(folder.path().join("t.csv"), format!("a,b,c\n{}", String::from_iter(rows))).unwrap();
    let document = "{from: t, pipe: {op: aggregate, aggs: [{fn: max, field: c, as: last}]}}";
    let (status, out, errors) = run(300, folder.path(), document, "--data t=t.csv");
    assert_eq!((status, &*out), (Some(0), "last\n799999\n"), "{errors}");
}

#[test]
fn large_row_that_is_updated_again_and_again_leaves_little_for_one_subscriber_who_reads_and_one_who_does_not()
{
    const UPDATES: u64 = 1_000;
    let server = small_server("key: id");
    let row = |n: u64| insert(json!({"id": 1, "n": n, "text": "x".repeat(20_000)}));
    server.commit(&row(0));
    let _stalled = stall(&server, "/v1/views/all/changes");
    let mut events = server.follow("/v1/views/all/changes");
    let reader = std::thread::spawn(move || events.find(|event| event["version"] == UPDATES + 1).unwrap());
    let before = resident_bytes(&server);
    for n in 1..=UPDATES {
        server.commit(&row(n));
    }
    assert_eq!(reader.join().unwrap()["changes"][0]["row"]["n"], UPDATES);
    let growth = resident_bytes(&server).saturating_sub(before);
    assert!(growth < 15_000_000, "{growth} bytes");
}

#[test]
fn large_replies_and_events_are_written_as_they_are_read() {
    let server = small_server("key: id");
    let text = "é".repeat(500);
    for batch in 0..10 {
        let rows = (0..1_000).map(|n| format!("{},{text}\n", 1_000 * batch + n));
        server.send(ROWS, format!("id,text\n{}", String::from_iter(rows))).ok();
    }
    let before = resident_bytes(&server);
    let paths = ["/v1/views/all/rows", "/v1/views/all/changes"].repeat(6);
    let _stalled = Vec::from_iter(paths.iter().map(|path| stall(&server, path)));

    let mut replica = Replica::default();
    replica.catch_up(&mut server.follow("/v1/views/all/changes"), 10);
    let reply = server.open("GET /v1/views/all/rows", ()).unwrap().into_body().into_reader();
    let rows = serde_json::from_reader::<_, Value>(std::io::BufReader::new(reply)).unwrap()["rows"].take();
    assert_eq!(rows[9_999], json!({"id": 9_999, "text": text}));
    assert!(replica.equals(&rows));
    // Each of the twelve would otherwise hold a text of 10 MB.
    let growth = resident_bytes(&server).saturating_sub(before);
    assert!(growth < 12 * 2_500_000, "{growth} bytes");
}

#[test]
fn failing_row_with_a_large_value_gives_a_short_reply() {
    let server = small_server("key: id");
    server.send("PUT /v1/views/bad", "{from: t, pipe: {op: compute, as: y, expr: 1 / id}}").ok();
    server.commit(&insert(json!({"id": 0, "text": "x".repeat(4_000_000)})));
    let reply = server.get("/v1/views/bad/rows");
    assert_eq!(reply.refused(409, "more bytes")["errors"][0]["row"]["id"], 0);
    assert!(reply.text.len() < 4_000, "{} bytes", reply.text.len());
}

#[test]
fn large_result_is_printed_in_pieces() {
    let folder = tempdir().unwrap();
    let rows = (0..100_000).map(|n| format!("{n},{n},{n},{n},{n}\n"));
    let csv = format!("a,b,c,d,e\n{}", String::from_iter(rows));
    fs::write(folder.path().join("t.csv"), &csv).unwrap();
    let print = |format: &str| {
        let (status, out, errors) =
            run(70, folder.path(), "from: t", &format!("--data t=t.csv --format {format}"));
        assert_eq!(status, Some(0), "{errors}");
        out
    };
    assert!(print("csv") == csv);
    // There are ten tables, and the frame of each takes four lines.
    assert_eq!(print("table").lines().count(), 100_000 + 10 * 4);
}
