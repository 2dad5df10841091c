//! Chromium, driven through `chromedriver` from the `PATH`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Client, Process, eventually};

pub struct Browser {
    session: Client,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Browser {
        let (mut driver, profile) =
            (Process::start(Command::new("chromedriver").arg("--port=0")), TempDir::new().unwrap());
        let mut lines = BufReader::new(driver.child.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")))
            .unwrap();
        let mut flags = Vec::from_iter(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
             --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1360,820"
                .split_whitespace()
                .map(String::from),
        );
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium does not start as root without this.
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let client = Client::new(format!("http://127.0.0.1:{port}/session"));
        let started = client.send("POST ", json!({"capabilities": {"alwaysMatch": wanted}}).to_string()).ok();
        let session =
            Client::new(format!("{}/{}", client.url, started["value"]["sessionId"].as_str().unwrap()));
        let browser = Browser { session, _driver: driver, _profile: profile };
        browser.command("url", json!({"url": url}));
        browser
    }

    #[track_caller]
    pub fn command(&self, path: &str, body: Value) -> Value {
        self.session.send(&format!("POST /{path}"), body.to_string()).ok()["value"].take()
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that a selector finds, with bars between.
    pub fn text(&self, selector: &str) -> String {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].map((it) => it.textContent).join('|')"
        ));
        texts.as_str().unwrap().into()
    }

    /// Waits until that text has these words.
    #[track_caller]
    pub fn shows(&self, selector: &str, words: &str) {
        let mut last = String::new();
        eventually(|| {
            let text = self.text(selector);
            if std::mem::replace(&mut last, text) != last {
                println!("{selector}: {last}");
            }
            last.contains(words).then_some(())
        });
    }

    fn element(&self, selector: &str) -> String {
        let found = self.command("element", json!({"using": "css selector", "value": selector}));
        format!("element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub fn click(&self, selector: &str) {
        self.command(&format!("{}/click", self.element(selector)), json!({}));
    }

    pub fn retype(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        self.command(&format!("{element}/clear"), json!({}));
        self.command(&format!("{element}/value"), json!({"text": text}));
    }

    /// The page's errors, but for the server's refusals. Breaking the content security policy is one.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.command("se/log", json!({"type": "browser"}));
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }

    /// A PNG, in base 64.
    pub fn screenshot(&self) -> String {
        self.session.get("/screenshot").ok()["value"].as_str().unwrap().into()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.session.open("DELETE ", ());
    }
}
