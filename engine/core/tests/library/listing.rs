//! Definitions that go in one at a time, and come out again.

use tallyflow::{Code, Limits, Pipeline};

use crate::support::*;

#[test]
fn definition_reads_back_the_same_from_json_and_from_yaml() {
    let awkward = [
        "true",
        "007",
        "1.50",
        "",
        " x ",
        "a: b",
        "a, b",
        "#",
        "it's",
        "'",
        "\"",
        "é\n\t\u{7f}\u{85}",
        "- x",
        "null",
        "[",
        "~",
    ];
    let fixture = pipe("");
    for name in awkward.into_iter().map(String::from).chain(["long ".repeat(30), "long".repeat(300)]) {
        let name = serde_json::to_string(&name).unwrap().replace('\u{7f}', "\\u007f");
        let written = format!(
            "{{from: t, pipe: [{{op: filter, where: {{field: x, op: in, value: [{name}, 1.50, null, {{? {name}: []}}]}}}}]}}"
        );
        let reinstall = |text: &str| {
            fixture
                .engine
                .install(&Pipeline::of_view("main", text, &Limits::default()).expect(text))
                .expect(text);
            fixture.engine.list().unwrap().views.remove(0).definition
        };
        let first = reinstall(&written);
        let json: serde_json::Value = serde_json::from_str(&first.to_json()).unwrap();
        assert_eq!(
            json["pipe"][0]["where"]["value"][0],
            serde_json::from_str::<serde_json::Value>(&name).unwrap()
        );
        assert!(first.to_json().contains("1.50"));
        // YAML takes a key of over 1,024 characters only with a mark that JSON lacks.
        for text in
            [first.to_yaml(), first.to_json()].into_iter().take(if name.len() < 1_024 { 2 } else { 1 })
        {
            assert_eq!(reinstall(&text).to_json(), first.to_json(), "{text}");
        }
    }
}

#[test]
fn yaml_has_a_stage_to_a_line() {
    let listing = typed("z: int, a: 'decimal(2)'", "{op: filter, where: 'z > 1 - 1'}, {op: limit, n: 0x10}")
        .engine
        .list()
        .unwrap();
    assert_eq!(listing.datasets[0].definition.to_yaml(), "key: [id]\ncolumns: { z: int, a: decimal(2) }\n");
    let view = &listing.views[0].definition;
    assert_eq!(
        view.to_yaml(),
        "from: t\npipe:\n  - { op: filter, where: z > 1 - 1 }\n  - { op: limit, n: 0x10 }\n"
    );
    assert!(view.to_json().ends_with(r#"{"op": "limit", "n": 16}]}"#));
}

#[test]
fn mistake_is_placed_in_the_lone_definition_and_checking_changes_nothing() {
    let (engine, limits) = (pipe("").engine, Limits::default());
    let wrong = Pipeline::of_view("v", "from: t\npipe: {op: filter, where: lenght(x)}", &limits).unwrap();
    assert_eq!(engine.check(&wrong).unwrap_err().line_and_column(), Some((2, 27)));
    engine.check(&Pipeline::of_view("v", "from: u", &limits).unwrap()).unwrap();
    let listing = engine.list().unwrap();
    assert_eq!((listing.datasets.len(), listing.views.len()), (1, 1));
    let sourced = Pipeline::of_dataset("d", "key: id\nsource: {file: a.csv}", &limits).unwrap_err();
    assert_eq!((sourced.code(), sourced.line_and_column()), (Code::Unavailable, Some((2, 1))));
}

#[test]
fn dataset_is_dropped_with_its_rows_once_no_view_reads_it() {
    let fixture = pipe("");
    fixture.insert(r#"{"id": 1}"#);
    assert_eq!(fixture.engine.drop_dataset("t").unwrap_err().code(), Code::InUse);
    fixture.engine.drop_view("main").unwrap();
    assert_eq!(fixture.engine.drop_dataset("t").unwrap(), 2);
    assert_eq!(fixture.engine.drop_dataset("t").unwrap_err().code(), Code::UnknownDataset);
    fixture.install("{datasets: {t: {key: name}}, from: t}").unwrap();
    assert_eq!(fixture.insert(r#"{"name": "a"}"#).rows(), "a");
}

#[test]
fn each_stage_that_keeps_groups_has_its_regime() {
    let stages = "{op: related, dataset: u, on: {left: id, right: uid}, aggs: {fn: count, as: n}, regime: lazy}, \
                  {op: aggregate, keys: n, aggs: {fn: count}, regime: lazy}, {op: limit, n: 1}";
    let regimes =
        Vec::from_iter(linked(stages).main().stats().unwrap().stages.into_iter().map(|stage| stage.regime));
    assert_eq!(regimes, [Some("lazy".into()), Some("eager, since `limit` needs every group".into()), None]);
}
