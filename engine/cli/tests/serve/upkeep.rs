//! Stopping, backing up, restoring and repairing a server's folder.

use std::path::Path;

use serde_json::json;
use tempfile::tempdir;

use crate::support::{INTS, Process, Server, sale, serve, tallyflow};

/// The exit status, and all that it prints.
fn run(folder: &Path, arguments: &str) -> (i32, String) {
    let output = tallyflow(arguments).current_dir(folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn backup_of_a_running_server_is_for_the_writer_and_opens() {
    let folder = tempdir().unwrap();
    let tokens = [("TALLYFLOW_TOKEN", "writer"), ("TALLYFLOW_READ_TOKEN", "reader")];
    let server = Server::start(serve("--dir data").envs(tokens).current_dir(&folder));
    let writer = server.bearing("writer");
    writer.define_sales();
    writer.send("PUT /v1/datasets/t", INTS).ok();
    writer.post_ints(0..120_000, 10).ok();
    writer.commit(&sale(1, "north", 7));

    server.bearing("reader").get("/v1/backup").refused(403, "the token that may write");
    let archive = writer.open("GET /v1/backup", ()).unwrap().into_body().into_reader();
    tar::Archive::new(archive).unpack(folder.path().join("fetched")).unwrap();
    assert_eq!(run(folder.path(), "backup data copied"), (0, "copied has a copy as of version 2\n".into()));
    writer.commit(&sale(2, "north", 100));
    for copy in ["fetched", "copied"] {
        assert_eq!(
            run(folder.path(), &format!("repair {copy}")),
            (0, format!("{copy} is sound, and opens at version 2\n"))
        );
        assert_eq!(
            Server::in_folder(folder.path(), &format!("--dir {copy}")).rows("totals")[0]["total"],
            7.0
        );
    }
    for (arguments, words) in
        [("backup data copied", "already"), ("backup nowhere new", "nowhere"), ("repair data", "in use")]
    {
        let (status, said) = run(folder.path(), arguments);
        assert!(status == 2 && said.contains(words), "{said}");
    }
    Server::start(&mut serve("")).get("/v1/backup").refused(400, "nothing to back up");
}

#[test]
fn damaged_folder_is_refused_until_it_is_repaired() {
    let folder = tempdir().unwrap();
    let mut server = Server::in_folder(folder.path(), "--dir data");
    server.define_sales();
    (1..=200).for_each(|id| _ = server.commit(&sale(id, "north", 1)));
    server.process.terminate();
    server.process.finish();
    let journal = folder.path().join("data/tallyflow.journal");
    let mut bytes = std::fs::read(&journal).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(journal, bytes).unwrap();

    let (status, log) = Process::start(serve("--dir data").current_dir(&folder)).finish();
    assert!(status == 2 && log.contains("`tallyflow repair data`"), "{log}");
    let (status, said) = run(folder.path(), "repair data");
    assert!(
        status == 0 && said.contains("version 200 is lost") && said.ends_with("opens at version 199\n"),
        "{said}"
    );
    assert_eq!(Server::in_folder(folder.path(), "--dir data").rows("totals")[0]["total"], 199.0);
}

#[test]
fn view_over_a_stream_that_failed_is_corrected_by_the_next_start_and_a_stop_takes_a_checkpoint() {
    let folder = tempdir().unwrap();
    let start = |expr: &str| {
        let document = json!({
            "datasets": {"t": {"columns": {"id": "int", "g": "int", "x": "int"}, "closed": true, "keepRows": false}},
            "from": "t",
            "pipe": [{"op": "compute", "as": "y", "expr": expr}, {"op": "aggregate", "aggs": {"fn": "sum", "field": "y"}}],
        });
        std::fs::write(folder.path().join("doc.json"), document.to_string()).unwrap();
        Server::in_folder(folder.path(), "doc.json --dir data")
    };
    let failing = start("1 % x");
    failing.post_ints(0..30_000, 10).ok();
    failing.get("/v1/views/main/rows").refused(409, "division");
    drop(failing);

    let mut corrected = start("1");
    assert_eq!(corrected.rows("main")[0]["sum"], 30_000);
    corrected.process.terminate();
    assert_eq!(corrected.process.finish().0, 0);
    let files = folder.path().join("data").read_dir().unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 5_000);
    assert_eq!(start("1").rows("main")[0]["sum"], 30_000);
}
