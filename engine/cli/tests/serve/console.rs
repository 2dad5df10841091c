//! The console, in a real browser.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::browser::Browser;
use crate::loopback::free_address;
use crate::support::*;

/// Has the page note the text of each cell that it flashes, since the flash itself may be over before a test looks.
const WATCH_FLASHES: &str = "(window.flashed = [], window.real ??= Element.prototype.animate, \
    Element.prototype.animate = function (...how) { flashed.push(this.textContent); return real.apply(this, how); }, null)";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn grid_follows_only_its_page_and_flashes_what_changes() {
    let (folder, listen) = (tempdir().unwrap(), format!("serve --dir data --listen {}", free_address()));
    let server = Server::start(tallyflow(&listen).current_dir(&folder));
    server.define_sales();
    let csv = (0..200).fold("id,region,revenue\n".to_owned(), |csv, id| {
        format!("{csv}{id},r{id:03},12345678901234567890.50\n")
    });
    server.send("POST /v1/datasets/sales/rows", csv).ok();
    let browser = Browser::open(&server.url);
    browser.shows("#grid td", "r000|12345678901234567890.50|r001");
    browser.shows("nav li", "totals|sales200");
    browser.shows("#stages li", "sales|1 aggregateeager200 rows in200 rows out");
    browser.shows("#stages li", "kB, 200 groups");
    let size = browser.evaluate("document.querySelectorAll('#grid tbody tr').length").as_i64().unwrap();
    assert!((10..40).contains(&size) && browser.evaluate("sheet.scrollHeight <= sheet.clientHeight") == true);

    // The first is not on the page, and so is never sent.
    let sent = || {
        server
            .get("/metrics")
            .text
            .lines()
            .find_map(|line| line.strip_prefix("tallyflow_events_total ")?.parse::<u64>().ok())
    };
    let before = sent().unwrap();
    browser.evaluate(WATCH_FLASHES);
    server.commit(&sale(150, "r150", 8));
    server.commit(&sale(1, "r001", 7));
    browser.shows("#grid td", "r001|7.00");
    assert_eq!((browser.evaluate("flashed"), sent()), (json!(["7.00"]), Some(before + 1)));

    browser.click("#next");
    browser.shows("#grid tr:first-child td", &format!("r{size:03}"));
    browser.shows("#range", &format!("{}–{}", size + 1, 2 * size));
    eventually(|| (server.get("/v1/views/totals/explain").ok()["subscribers"] == 1).then_some(()));
    drop(server);
    browser.shows("#state", "reconnecting");
    let server = Server::start(tallyflow(&listen).current_dir(&folder));
    server.commit(&sale(1_000, "a", 1));
    browser.shows("#grid tr:first-child td", &format!("r{:03}", size - 1));
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn one_can_define_mend_push_and_see_a_failure_heal() {
    let server = Server::start(serve("").env("TALLYFLOW_TOKEN", "secret"));
    let browser = Browser::open(&server.url);
    browser.shows("dialog[open]", "needs a token");
    browser.retype("#token", "secret");
    browser.click("#enter");
    browser.shows("#title", "A new dataset");
    browser.retype("#name", "sales");
    browser.retype("#definition", SALES);
    browser.click("#install");
    browser.shows("#grid td", "id|int|yes|region");

    browser.click("#new-view");
    browser.shows("#title", "A new view");
    browser.retype("#name", "inverse");
    let view = |function| {
        format!("# déjà vu\nfrom: sales\npipe: {{op: compute, as: y, expr: 1 / {function}(revenue)}}")
    };
    browser.retype("#definition", &view("abz"));
    browser.shows("#verdict", "line 3, column 38: unknown function `abz`");
    assert_eq!(browser.text("mark"), "abz");
    browser.retype("#definition", &view("abs"));
    browser.shows("#verdict", "No mistakes");
    browser.click("#install");
    browser.shows("#note", "No rows");

    browser.retype("#change", &sale(7, "north", 0));
    browser.click("#send");
    browser.shows(
        "#errors li",
        r#"stage 1 (compute), y: division by zero{"id": 7, "region": "north", "revenue": 0.00}"#,
    );
    browser.shows("#views", "failed");
    browser.retype("#change", "nonsense");
    browser.click("#send");
    browser.shows("#pushed.bad", "not JSON");
    server.bearing("secret").commit(&sale(7, "north", 4));
    browser.shows("#grid td", "7|north|4.00|0.25");
    assert_eq!(browser.text("#errors"), "");

    browser.retype("#definition", "{from: sales, pipe: {op: project, select: [revenue, id]}}");
    browser.click("#install");
    browser.shows("#grid tr", "revenuedecimal(2)idint|4.007");

    // An editor that is left alone follows the server, and one that is not keeps its draft.
    let has = |text: &str| eventually(|| (browser.evaluate("definition.value") == text).then_some(()));
    browser.click("#title");
    server.bearing("secret").send("PUT /v1/views/inverse", "from: sales").ok();
    has("from: sales\n");
    browser.retype("#definition", "from: draft");
    browser.click("#datasets a");
    browser.shows("#title", "sales");
    browser.click("#views a");
    has("from: draft");
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn users_text_stays_text_and_nothing_comes_from_elsewhere() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let (server, name) = (Server::start(&mut serve("")), MARKUP.replace('<', "%3C").replace('>', "%3E"));
    let view =
        json!({"from": format!("{MARKUP}!"), "pipe": {"op": "assert", "expr": "ok", "message": MARKUP}});
    server.send(&format!("PUT /v1/views/{name}"), view.to_string()).ok();
    let insert = |ok| {
        json!({"op": "insert", "dataset": format!("{MARKUP}!"), "row": {MARKUP: MARKUP, "__proto__": [MARKUP], "ok": ok}}).to_string()
    };
    server.commit(&insert(true));
    let browser = Browser::open(&server.url);
    for selector in ["#title", "#views", "#datasets", "#grid th", "#grid td", "#stages", "#dataflow"] {
        browser.shows(selector, MARKUP);
    }
    server.commit(&insert(false));
    browser.shows("#errors", MARKUP);
    assert_eq!(browser.evaluate("document.images.length"), 1);
    let foreign =
        "performance.getEntriesByType('resource').filter(({ name }) => !name.startsWith(location.origin))";
    assert_eq!((browser.evaluate(foreign), browser.errors()), (json!([]), Vec::new()));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn event_source_on_another_origin_works_only_if_that_is_listed() {
    let site = Server::start(&mut serve(""));
    let browser = Browser::open(&format!("{}/healthz", site.url));
    for (flags, heard) in [(String::new(), "refused"), (format!("--allow-origin {}", site.url), "totals")] {
        let server = Server::start(serve(&flags).env("TALLYFLOW_TOKEN", "secret"));
        server.bearing("secret").define_sales();
        let token =
            server.bearing("secret").send("POST /v1/tokens", r#"{"view": "totals"}"#).ok()["token"].take();
        let documented = include_str!("../../../../docs/http.md").split("```js\n").nth(1).unwrap();
        let listen = format!(
            "new Promise((hear) => {{
                const [server, mintToken, show] = [{:?}, async () => {token}, ({{ view }}) => hear(view)];
                class EventSource extends window.EventSource {{ _ = this.addEventListener('error', () => hear('refused')); }}
                {}; follow(); }})",
            server.url,
            documented.split("```").next().unwrap()
        );
        assert_eq!(browser.evaluate(&listen), heard);
    }
}

/// With `TALLYFLOW_SCREENSHOT` set to a path, this writes the README's picture there.
#[test]
#[ignore = "needs Chromium and chromedriver"]
fn example_takes_the_change_that_is_pushed() {
    let server = Server::start(
        serve("examples/sales/sales.yaml").current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")),
    );
    let browser = Browser::open(&server.url);
    browser.command("window/rect", json!({"width": 1360, "height": 760}));
    browser.shows("#grid td", "west|40.00|200.00|0.2");
    browser.retype("#change", "{\"op\": \"insert\", \"dataset\": \"sales\", \"row\":\n {\"id\": 5, \"region\": \"west\",\n  \"revenue\": 150, \"cost\": 100}}");
    browser.evaluate("(new MutationObserver(() => document.getAnimations().forEach((it) => it.pause())).observe(grid, { childList: true, subtree: true }), null)");
    browser.click("#send");
    browser.shows("#grid td", "west|90.00|250.00|0.36");
    browser.shows("#stages", "5 rows in");
    if let Some(path) = std::env::var_os("TALLYFLOW_SCREENSHOT") {
        std::fs::write(path, BASE64_STANDARD.decode(browser.screenshot()).unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn event_source_of_the_manual_opens_again_after_a_refusal() {
    let manual = include_str!("../../../../docs/http.md");
    let example = manual.split_once("```js\n").unwrap().1.split_once("```").unwrap().0;
    let server = Server::of_sales("--limit subscribers=1 --limit heartbeat_seconds=1");
    let only_place = server.follow("/v1/views/totals/changes");
    let token = server.send("POST /v1/tokens", r#"{"view": "totals"}"#).ok()["token"].take();
    // The console would take the one stream for itself.
    let browser = Browser::open(&format!("{}/healthz", server.url));
    browser.evaluate(&format!(
        "(() => {{ window.seen = []; const server = '', show = (event) => seen.push(event.version), \
         mintToken = async () => {token}; {example}; follow(); }})()"
    ));
    eventually(|| server.get("/metrics").text.contains("status=\"429\"").then_some(()));
    server.commit(&sale(1, "north", 1));
    drop(only_place);
    eventually(|| (browser.evaluate("seen") == json!([1])).then_some(()));
}
