//! The commands that start a server, run by a shell as they are written but for their ports.

use std::path::Path;
use std::process::Command;

use crate::loopback::free_address;
use crate::pages::{blocks, root};

const CURL: &str = "silent\nshow-error\nfail\nnoproxy = *\nretry = 60\nretry-delay = 1\nretry-connrefused\n";

/// Runs a script in a folder that has the examples, and gives its output.
fn session(script: &str) -> String {
    let (folder, listen) = (tempfile::tempdir().unwrap(), free_address());
    std::os::unix::fs::symlink(root().join("examples"), folder.path().join("examples")).unwrap();
    std::fs::write(folder.path().join(".curlrc"), CURL).unwrap();
    let script = script
        .replace("cargo run --", "tallyflow")
        .replace("tallyflow serve", &format!("tallyflow serve --listen {listen}"))
        .replace("localhost:7171", &listen)
        .replace("127.0.0.1:7172", &free_address())
        .replace("127.0.0.1:7173", &free_address());
    let programs = Path::new(env!("CARGO_BIN_EXE_tallyflow")).parent().unwrap();
    let output = Command::new("bash")
        .args(["-ec", &format!("trap 'kill $(jobs -p) || true; wait' EXIT\n{script}")])
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
        .env("CURL_HOME", folder.path())
        .env_remove("TALLYFLOW_TOKEN")
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs bash and curl"]
fn requests_get_the_event_that_is_shown() {
    let ([first, load, sql, mint], [stream]) = (blocks("docs/http.md", "sh"), blocks("docs/http.md", "text"));
    let subscribed = "&\nfor _ in {1..600}; do curl localhost:7171/metrics | grep -q 'subscribers 1' && break; sleep 0.1; done\n";
    let output = session(&format!("tallyflow serve &\n{}{load}{sql}", first.replace("&\n", subscribed)));
    assert!(
        output.contains(stream.lines().nth(1).unwrap()) && output.contains(r#"{"version":2}"#),
        "{output}"
    );

    assert!(output.contains(r#""rows":[{"sum":641.00}]"#), "{output}");

    let define = first.lines().nth(1).unwrap();
    let bearer = r#"-H "Authorization: Bearer $TALLYFLOW_TOKEN""#;
    let output =
        session(&format!("export TALLYFLOW_TOKEN=secret\ntallyflow serve &\n{define} {bearer}\n{mint}"));
    assert!(output.contains("expiresAt"), "{output}");
}

#[test]
#[ignore = "needs bash and curl"]
fn server_and_cluster_start() {
    let ([.., serve], [cluster]) = (blocks::<4>("README.md", "sh"), blocks("docs/serving.md", "sh"));
    for (start, answer) in [(serve, "total_profit"), (cluster, r#""views":[]"#)] {
        let start = start.split('#').next().unwrap().trim_end();
        let output = session(&format!("{start} &\ncurl localhost:7171/v1/views"));
        assert!(output.contains(answer), "{output}");
    }
}

#[test]
#[ignore = "needs bash, curl and tar"]
fn backup_is_taken_and_restored() {
    let [commands] = blocks("docs/upkeep.md", "sh");
    let output = session(&commands);
    assert!(output.ends_with("restored is sound, and opens at version 1\n"), "{output}");
}
