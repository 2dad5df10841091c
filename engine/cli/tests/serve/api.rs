//! The routes.

use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

#[test]
fn definitions_are_put_read_and_dropped() {
    let server = Server::start(&mut serve(""));
    assert_eq!([(); 2].map(|()| server.send("PUT /v1/datasets/sales", SALES).status), [201, 200]);
    assert_eq!(server.send("PUT /v1/views/totals?dryRun", TOTALS).status, 204);
    server.get("/v1/views/totals").refused(404, "unknown view `totals`");
    server.send("PUT /v1/views/a%2F%C3%A9 b", TOTALS).ok();

    let json = server.get("/v1/views/a%2F%C3%A9 b");
    assert_eq!(server.send("PUT /v1/views/totals", &json.text).ok(), json.json());
    assert!(
        server
            .with("accept", "application/yaml")
            .get("/v1/views/totals")
            .text
            .starts_with("from: sales\npipe:\n  - ")
    );
    let views = server.get("/v1/views").ok()["views"].take();
    assert_eq!(
        (&views[0]["name"], &views[1]["inputs"], &views[1]["definition"]),
        (&json!("a/é b"), &json!(["sales"]), &json.json())
    );
    server.commit(&sale(1, "north", 5));
    assert_eq!(server.get("/v1/datasets").ok()["datasets"][0]["rows"], 1);

    server.send("PUT /v1/datasets/sales", "key: region").refused(409, "has rows");
    server.send("DELETE /v1/datasets/sales", ()).refused(409, "must be dropped first");
    for path in ["views/totals", "views/a%2F%C3%A9 b", "datasets/sales"] {
        assert_eq!([(); 2].map(|()| server.send(&format!("DELETE /v1/{path}"), ()).status), [204, 404]);
    }
}

#[test]
fn refusal_names_its_place_and_leaves_no_trace() {
    let server = Server::of_sales("");
    let problem = server
        .send("PUT /v1/views/totals", "from: sales\npipe:\n  - op: flter\n")
        .refused(400, "did you mean `filter`");
    assert_eq!(
        [&problem["code"], &problem["line"], &problem["column"], &problem["span"]],
        [&json!("unknown_op"), &json!(3), &json!(9), &json!([26, 31])]
    );
    let second_is_wrong =
        sale(1, "north", 5).replace(']', r#", {"op": "insert", "dataset": "sales", "row": {"id": "x"}}]"#);
    server.send("POST /v1/transactions", second_is_wrong).refused(400, "change 2");
    server.send("POST /v1/transactions", "[").refused(400, "not JSON");
    server.send("POST /v1/transactions", &b"[\xff]"[..]).refused(400, "not UTF-8");
    server.send("POST /v1/datasets/sale/rows", "id\n1").refused(404, "unknown dataset");
    server.send("POST /v1/datasets/sales/rows", "id\n1\nx\n").refused(400, "line 3");
    server.send("POST /v1/datasets/sales/rows", &b"\x1f\x8b\x08"[..]).refused(415, "not compressed");
    for (query, words) in [
        ("limt=1", "`limit`"),
        ("limit=-1", "whole number"),
        ("limit=1&limit=2", "twice"),
        ("match=1", "JSON object"),
        (r#"match={"regio":1}"#, "did you mean"),
    ] {
        server.get(&format!("/v1/views/totals/rows?{query}")).refused(400, words);
    }
    server.get("/v1/views/%ff/rows").refused(400, "not UTF-8");
    server.send("POST /v1/datasets/sales/rows", "id,region1,north").refused(400, "--data-binary");
    server.get("/v1/views/sales/rows").refused(404, "is a dataset");
    server.get("/v2").refused(404, "no route");
    assert_eq!(server.get("/v1/transactions").headers["allow"], "POST");
    server.get("/v1/transactions").refused(405, "`GET`");
    assert_eq!(server.get("/v1/views/totals/rows").ok()["version"], 0);
}

#[test]
fn rows_go_in_as_files_and_come_out_matched_and_paged() {
    let server = Server::of_sales("");
    let bodies = [
        ("text/csv; charset=utf-8", "\u{feff}id;region;revenue\r\n1;north;1,50\r\n2;007;2\r\n"),
        ("application/json", r#"[{"id": 3, "region": "south", "revenue": 12345678901234567890.25}]"#),
        ("application/x-ndjson", "{\"id\": 4, \"region\": \"west\"}\n{\"id\": 5}\n"),
        ("application/x-www-form-urlencoded", "id,region,revenue\n6,north,1\n"),
    ];
    for (version, (media_type, body)) in (1..).zip(bodies) {
        assert_eq!(
            server.with("content-type", media_type).send("POST /v1/datasets/sales/rows", body).ok(),
            json!({"version": version})
        );
    }
    assert_eq!(
        server.get("/v1/views/totals/rows?offset=1&limit=2").text,
        r#"{"version":4,"columns":[{"name":"region","type":"text"},{"name":"total","type":"decimal(2)"}],"rows":[{"region":"north","total":2.50},{"region":"south","total":12345678901234567890.25}]}"#.to_owned() + "\n"
    );
    assert_eq!(
        server.get(r#"/v1/views/totals/rows?match={"region":"007"}"#).ok()["rows"],
        json!([{"region": "007", "total": 2.0}])
    );
}

#[test]
fn column_that_one_body_has_shown_to_be_text_stays_text() {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/datasets/t", "key: id").ok();
    server.send("PUT /v1/views/all", "from: t").ok();
    for body in ["id,x\nA1,1\n12,2\n", "id,x\n12,3\n", "id,x\n12,4\n"] {
        server.send("POST /v1/datasets/t/rows", body).ok();
    }
    assert_eq!(server.rows("all"), json!([{"id": "12", "x": 4}, {"id": "A1", "x": 1}]));
}

#[test]
fn failed_view_gives_its_errors_and_one_that_skips_gives_both() {
    let server = Server::of_sales("");
    let view =
        |mode| format!("{{from: sales, onError: {mode}, pipe: {{op: compute, as: y, expr: 1 / revenue}}}}");
    server.send("PUT /v1/views/failing", view("fail")).ok();
    server.send("PUT /v1/views/skipping", view("skip")).ok();
    server.commit(&sale(7, "north", 0));
    let problem = server.get("/v1/views/failing/rows").refused(409, "division by zero");
    assert_eq!((&problem["errorCount"], &problem["errors"][0]["row"]["id"]), (&json!(1), &json!(7)));
    assert_eq!(server.get("/v1/views/skipping/rows").ok()["errors"], problem["errors"]);
    assert_eq!(server.get("/v1/views").ok()["views"][1]["errorCount"], 1);
}

#[test]
fn repeated_write_applies_once_even_at_the_same_moment_or_after_a_kill() {
    let folder = tempdir().unwrap();
    let server = Server::in_folder(folder.path(), "--dir data");
    server.send("PUT /v1/views/all", "from: log").ok();
    let write = |client: &Client, key| {
        client.with("idempotency-key", key).send("POST /v1/datasets/log/rows", "x\n1\n")
    };
    std::thread::scope(|scope| {
        for client in [&server.client; 8] {
            scope.spawn(|| assert_eq!(write(client, "a").ok()["version"], 1));
        }
    });
    drop(server);
    let server = Server::in_folder(folder.path(), "--dir data");
    assert_eq!(["b", "a"].map(|key| write(&server, key).ok()["version"].take()), [2, 1]);
    server
        .with("idempotency-key", "b")
        .send("POST /v1/datasets/log/rows", "x\n2\n")
        .refused(422, "version 2");
    assert_eq!(server.rows("all"), json!([{"x": 1}, {"x": 1}]));
    write(&server, &"long".repeat(64)).refused(400, "255");
}

#[test]
fn file_source_is_followed_and_not_loaded_twice() {
    let folder = tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("doc.yaml", "{datasets: {t: {source: {file: t.csv}}}, from: t}");
    write("t.csv", "x\n1\n");
    for _ in 0..2 {
        let server = Server::in_folder(folder.path(), "doc.yaml --dir data");
        let read = server.get("/v1/views/main/rows").ok();
        assert_eq!((&read["version"], &read["rows"]), (&json!(1), &json!([{"x": 1}])));
    }
    let server = Server::in_folder(folder.path(), "doc.yaml --dir data");
    write("t.csv", "x\n1\n2\n");
    eventually(|| (server.rows("main") == json!([{"x": 1}, {"x": 2}])).then_some(()));
    server.send("PUT /v1/datasets/t", "{}").refused(409, "has a source");
    server.send("DELETE /v1/datasets/t", ()).refused(409, "has a source");
}

#[test]
fn plan_metrics_and_log_say_what_was_done() {
    let mut server = Server::start(serve("").env("TALLYFLOW_LOG", "debug"));
    server.define_sales();
    server.send("PUT /v1/datasets/a\"b", "{}").ok();
    server.commit(&sale(1, "north", 5));
    let _events = server.follow("/v1/views/totals/changes");
    let explained = server.get("/v1/views/totals/explain").ok();
    let stage = &explained["stages"][0];
    assert_eq!(
        json!([stage["op"], stage["regime"], stage["rowsIn"], stage["groups"], explained["subscribers"]]),
        json!(["aggregate", "eager", 1, 1, 1])
    );
    assert!(stage["bytes"].as_u64().unwrap() > 0 && explained["plan"].as_str().unwrap().contains("reduce"));

    let metrics = server.get("/metrics").text;
    for line in [
        "tallyflow_version 1",
        "tallyflow_subscribers 1",
        "tallyflow_queue_depth 0",
        r#"tallyflow_dataset_rows{dataset="sales"} 1"#,
        r#"tallyflow_view_rows{view="totals"} 1"#,
        r#"tallyflow_view_subscribers{view="totals"} 1"#,
        r#"tallyflow_view_lag_versions{view="totals"} 0"#,
        r#"tallyflow_dataset_rows{dataset="a\"b"} 0"#,
        r#"tallyflow_http_requests_total{method="PUT",route="/v1/datasets/{name}",status="201"} 2"#,
    ] {
        assert!(metrics.lines().any(|written| written == line), "{line} in {metrics}");
    }
    for series in [
        "state_bytes",
        r#"dataset_bytes{dataset="sales"}"#,
        r#"view_bytes{view="totals"}"#,
        r#"view_seconds_total{view="totals"}"#,
    ] {
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("tallyflow_{series} ")));
        assert!(value.is_some_and(|value| value.parse::<f64>().unwrap() > 0.0), "{series} in {metrics}");
    }
    server.get("/v1/views/totals/rows?token=hush").refused(401, "token");
    server.process.terminate();
    let log = server.process.finish().1;
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()));
    assert!(lines.iter().any(|line| line["path"] == "/v1/transactions" && line["status"] == 200));
    assert!(lines.iter().any(|line| line["code"] == "unauthorized") && !log.contains("hush"));
}

#[test]
fn description_has_every_method_of_its_routes_and_says_which_need_a_token() {
    let server = Server::start(serve("").env("TALLYFLOW_TOKEN", "secret"));
    let description = server.get("/openapi.json").ok();
    let paths = description["paths"].as_object().unwrap();
    let routed =
        include_str!("../../../server/src/routes/mod.rs").split('"').filter(|text| text.starts_with('/'));
    assert_eq!(
        Vec::from_iter(routed.filter(|path| !paths.contains_key(*path) && !path.starts_with("//"))),
        [""; 0]
    );
    for ((path, item), method) in
        paths.iter().flat_map(|path| ["get", "put", "post", "delete"].map(|method| (path, method)))
    {
        let line = format!("{} {}", method.to_uppercase(), path.replace("{name}", "x"));
        let send = |client: &Client| {
            if method.starts_with('p') { client.send(&line, "") } else { client.send(&line, ()) }
        };
        let code = send(&server.bearing("secret")).json()["code"].take();
        assert_eq!(code == "unknown_route" || code == "unknown_method", item[method].is_null(), "{line}");
        if !item[method].is_null() {
            assert_eq!(
                send(&server).status,
                if item[method]["security"] == json!([]) { 200 } else { 401 },
                "{line}"
            );
        }
    }
}
