//! Processes that a test starts, and a client for them.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request, Response};
use ureq::{Agent, BodyReader};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub const SALES: &str = "{key: [id], columns: {id: int, region: text, revenue: decimal(2)}}";
pub const TOTALS: &str =
    "{from: sales, pipe: [{op: aggregate, keys: [region], aggs: [{fn: sum, field: revenue, as: total}]}]}";

pub fn sale(id: i64, region: &str, revenue: i64) -> String {
    json!([{"op": "insert", "dataset": "sales", "row": {"id": id, "region": region, "revenue": revenue}}])
        .to_string()
}

pub const INTS: &str = "{key: id, columns: {id: int, g: int, x: int}}";

pub fn csv_of_ints(ids: std::ops::Range<usize>, groups: usize) -> String {
    format!("id,g,x\n{}", String::from_iter(ids.map(|id| format!("{id},{},{}\n", id % groups, 7 * id))))
}

/// Waits until there is something.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never came");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The command, with these arguments.
pub fn tallyflow(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
    command.args(arguments.split_whitespace());
    for variable in ["TALLYFLOW_TOKEN", "TALLYFLOW_READ_TOKEN", "TALLYFLOW_LOG"] {
        command.env_remove(variable);
    }
    command
}

pub fn serve(flags: &str) -> Command {
    tallyflow(&format!("serve --listen 127.0.0.1:0 {flags}"))
}

/// The command, under a limit on its data.
pub fn within(megabytes: usize, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, megabytes * 1_000);
    command.args(["-c", &script, env!("CARGO_BIN_EXE_tallyflow")]).args(arguments.split_whitespace());
    // Each thread's stack counts as data, and there would be one for each core.
    command.env("TOKIO_WORKER_THREADS", "2").env_remove("TALLYFLOW_TOKEN").env_remove("TALLYFLOW_LOG");
    command
}

/// A process that is killed when it is dropped.
pub struct Process {
    pub child: Child,
    /// The lines of its standard error.
    pub log: Receiver<String>,
}

impl Process {
    pub fn start(command: &mut Command) -> Process {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let ((lines, log), errors) = (mpsc::channel(), BufReader::new(child.stderr.take().unwrap()));
        std::thread::spawn(move || {
            errors.lines().map_while(Result::ok).for_each(|line| _ = lines.send(line))
        });
        Process { child, log }
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for its exit status, and the rest of its log.
    pub fn finish(&mut self) -> (i32, String) {
        let status = eventually(|| self.child.try_wait().unwrap());
        (status.code().unwrap(), Vec::from_iter(&self.log).join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Server {
    pub process: Process,
    pub client: Client,
}

impl Server {
    pub fn start(command: &mut Command) -> Server {
        let process = Process::start(command);
        let mut log = Vec::new();
        let url = loop {
            log.push(
                process.log.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("it did not start: {log:?}")),
            );
            if let Some(url) =
                serde_json::from_str::<Value>(log.last().unwrap()).unwrap_or_default()["url"].as_str()
            {
                break url.to_owned();
            }
        };
        Server { process, client: Client::new(url) }
    }

    pub fn in_folder(folder: &Path, flags: &str) -> Server {
        Server::start(serve(flags).current_dir(folder))
    }

    /// One with the dataset `sales` and the view `totals`.
    pub fn of_sales(flags: &str) -> Server {
        let server = Server::start(&mut serve(flags));
        server.define_sales();
        server
    }
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    agent: Agent,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.json()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// It must be a problem with this status, whose detail has these words.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) -> Value {
        let problem = self.json();
        assert!(self.status == status && problem["detail"].as_str().unwrap().contains(words), "{self:?}");
        assert!(
            self.headers["content-type"] == "application/problem+json" && problem["status"] == status,
            "{self:?}"
        );
        problem
    }
}

impl Client {
    pub fn new(url: String) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(2 * PATIENCE));
        Client { url, agent: config.build().into(), headers: Vec::new() }
    }

    pub fn with(&self, header: &str, value: &str) -> Client {
        let mut client = self.clone();
        client.headers.push((header.into(), value.into()));
        client
    }

    pub fn bearing(&self, token: &str) -> Client {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// Sends a request such as `GET /healthz`.
    pub fn open(&self, line: &str, body: impl ureq::AsSendBody) -> Result<Response<ureq::Body>, ureq::Error> {
        let (method, path) = line.split_once(' ').unwrap();
        let escapes = [('"', "%22"), ('{', "%7B"), ('}', "%7D"), (' ', "%20")];
        let path = escapes
            .iter()
            .fold(path.to_owned(), |path, (character, escape)| path.replace(*character, escape));
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        self.agent.run(
            self.headers
                .iter()
                .fold(request, |request, (name, value)| request.header(name, value))
                .body(body)
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn send(&self, line: &str, body: impl ureq::AsSendBody) -> Reply {
        let (head, mut body) = self.open(line, body).unwrap().into_parts();
        Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), ())
    }

    pub fn define_sales(&self) {
        self.send("PUT /v1/datasets/sales", SALES).ok();
        self.send("PUT /v1/views/totals", TOTALS).ok();
    }

    #[track_caller]
    pub fn commit(&self, changes: &str) -> u64 {
        self.send("POST /v1/transactions", changes).ok()["version"].as_u64().unwrap()
    }

    /// Posts rows of three ints to the dataset `t`, with these ids, in so many groups.
    pub fn post_ints(&self, ids: std::ops::Range<usize>, groups: usize) -> Reply {
        self.send("POST /v1/datasets/t/rows", csv_of_ints(ids, groups))
    }

    #[track_caller]
    pub fn rows(&self, view: &str) -> Value {
        self.get(&format!("/v1/views/{view}/rows")).ok()["rows"].take()
    }

    #[track_caller]
    pub fn follow(&self, path: &str) -> Events {
        let response = self.open(&format!("GET {path}"), ()).unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Events { lines: BufReader::new(response.into_body().into_reader()).lines(), id: String::new() }
    }

    /// Follows a stream again, after the last event of another.
    pub fn resume(&self, path: &str, earlier: &Events) -> Events {
        Events { id: earlier.id.clone(), ..self.with("last-event-id", &earlier.id).follow(path) }
    }
}

/// The data of each event that is not a heartbeat.
pub struct Events {
    lines: Lines<BufReader<BodyReader<'static>>>,
    pub id: String,
}

impl Events {
    /// The next one's name and data.
    pub fn named(&mut self) -> Option<(String, Value)> {
        let (mut name, mut id, mut data) = ("message".to_owned(), self.id.clone(), None);
        loop {
            match self.lines.next()?.ok()?.split_once(": ") {
                Some(("event", value)) => name = value.into(),
                Some(("id", value)) => id = value.into(),
                Some(("data", value)) => data = Some(serde_json::from_str(value).unwrap()),
                None if data.is_some() => {
                    self.id = id;
                    return Some((name, data?));
                }
                _ => {}
            }
        }
    }
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        std::iter::from_fn(|| self.named()).find(|(name, _)| name == "message").map(|(_, data)| data)
    }
}

/// A view, as its events alone give it. A gap or a repeat would have it remove a row that it lacks, or end with others.
#[derive(Default)]
pub struct Replica {
    rows: std::collections::BTreeMap<String, Value>,
    pub version: u64,
    pub events: usize,
    pub snapshots: usize,
}

impl Replica {
    pub fn apply(&mut self, event: &Value) {
        let version = event["version"].as_u64().unwrap();
        assert!(version > self.version || self.events == 0, "{version} after {}", self.version);
        (self.version, self.events) = (version, self.events + 1);
        if event["snapshot"] == true {
            (self.rows, self.snapshots) = (Default::default(), self.snapshots + 1);
        }
        for change in event["changes"].as_array().unwrap() {
            let (op, row) = (&change["op"], &change["row"]);
            let old = if op == "edit" { &change["old"] } else { row };
            assert!(op == "add" || self.rows.remove(&old.to_string()).is_some(), "{change}");
            assert!(op == "remove" || self.rows.insert(row.to_string(), row.clone()).is_none(), "{change}");
        }
    }

    #[track_caller]
    pub fn catch_up(&mut self, events: &mut Events, version: u64) {
        while self.version < version || self.events == 0 {
            self.apply(&events.next().unwrap());
        }
    }

    pub fn equals(&self, rows: &Value) -> bool {
        let rows = rows.as_array().unwrap();
        rows.len() == self.rows.len() && rows.iter().all(|row| self.rows.contains_key(&row.to_string()))
    }
}
