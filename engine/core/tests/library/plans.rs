//! Inline inputs, the limits on a plan's size, and what is said of a stage that cannot work.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tallyflow::build::{Agg, Link, View};
use tallyflow::extend::{Compiled, Compiler, Failure};
use tallyflow::{Code, Engine, Pipeline, Transaction, Value};

use crate::support::*;

const DATASETS: &str = "datasets: {t: {key: id, columns: {id: int, k: int}}, u: {key: uid, columns: {uid: int, k: int, y: int}}}";

#[test]
fn an_inline_input_gives_what_a_view_of_its_own_does() {
    let inner = "{op: filter, where: y > 0}, {op: aggregate, keys: k, aggs: {fn: sum, field: y}, regime: lazy}, {op: sort, by: sum}";
    let inline = format!("{{from: u, pipe: [{inner}]}}");
    let on = "on: {left: k, right: k}";
    for stage in [
        format!("op: join, mode: full, {on}"),
        format!("op: lookup, {on}, where: sum > 3"),
        format!("op: lookup, {on}, asOf: {{left: id, right: sum}}"),
        format!("op: related, {on}, aggs: {{fn: max, field: sum}}"),
        "op: union".into(),
    ] {
        let view = |input: &str| format!("{{from: t, pipe: {{{stage}, dataset: {input}}}}}");
        let views = format!("sums: {inline}, named: {}, inline: {}", view("sums"), view(&inline));
        let fixture = document(&format!("{{{DATASETS}, views: {{{views}}}}}"));
        fixture.fill(12, |id| json!({"id": id, "k": id % 5}));
        for round in 0..3 {
            fixture.fill_in("u", 9, |uid| json!({"uid": uid, "k": uid % 3 + round, "y": (uid + round) % 4}));
            assert_eq!(fixture.shows("inline"), fixture.shows("named"), "{stage}");
        }
    }
}

#[test]
fn an_inline_input_is_part_of_the_stage_that_reads_it() {
    let nested = "{op: union, dataset: {from: u, pipe: {op: union, dataset: {from: v, pipe: {op: compute, as: r, expr: 1 / z}}}}}";
    let fixture = document(&format!("{{{DATASETS}, from: t, pipe: [{{op: limit, n: 1}}, {nested}]}}"));
    fixture.insert_into("v", r#"{"z": 0}"#);
    let error = &fixture.errors().first()[0].clone();
    assert_eq!(
        (error.stage, error.op, error.row.as_ref().unwrap().to_string()),
        (2, "compute", r#"{"z":0}"#.into())
    );
    assert_eq!(fixture.engine.list().unwrap().views[0].inputs, ["t", "u", "v"]);

    assert_eq!(refusal("{from: t, pipe: {op: union, dataset: {from: main}}}").code(), Code::Cycle);
    assert!(
        refusal("{from: t, pipe: {op: union, dataset: {from: u, emit: final}}}").message().contains("emit")
    );
}

#[test]
fn an_inline_input_can_be_built_in_code() {
    let counts = View::over("u").aggregate(["k"], [Agg::count()]);
    let view = View::over("t").join(Link::to_rows_of(&counts).on("k", "k")).union_with(&counts);
    let fixture = document(DATASETS);
    fixture.engine.install(&Pipeline::builder().view("main", view).build().unwrap()).unwrap();
    fixture.insert(r#"{"id": 1, "k": 5}"#).insert_into("u", r#"[{"uid": 1, "k": 5}, {"uid": 2, "k": 5}]"#);
    assert_eq!(fixture.rows(), "1 5 2; null 5 2");
}

#[test]
fn a_final_view_takes_an_inline_input() {
    let stream =
        "{keepRows: false, closed: true, time: {field: ts}, columns: {ts: timestamp, k: int, x: int}}";
    let view = |stage: &str| {
        let lookup = format!(
            "{{op: lookup, dataset: {{from: rates, pipe: {stage}}}, on: {{left: k, right: k}}, asOf: {{left: ts, right: ts}}, select: y}}"
        );
        format!("{{datasets: {{t: {stream}, rates: {stream}}}, from: t, emit: final, pipe: {lookup}}}")
    };
    let folder = tempfile::tempdir().unwrap();
    let fixture = built(Engine::builder().dir(folder.path()), &view("{op: compute, as: y, expr: x * 2}"));
    let row = |seconds, x| json!({"ts": at(seconds).to_string(), "k": 1, "x": x});
    fixture.engine.commit(Transaction::new().insert("rates", row(0, 21)).insert("t", row(1, 0))).unwrap();
    fixture.engine.commit(Transaction::new().advance("rates", at(50)).advance("t", at(50))).unwrap();
    drop(fixture);

    let engine = Engine::builder().dir(folder.path()).build_inline().unwrap();
    let events = engine.subscribe("main").unwrap();
    engine
        .commit(Transaction::new().insert("t", row(60, 0)).advance("rates", at(99)).advance("t", at(99)))
        .unwrap();
    assert!(drain(&events).concat().contains(r#""y":42"#));
    let error = refusal(&view("[{op: compute, as: y, expr: x}, {op: limit, n: 1}]"));
    assert!(error.message().contains("cannot be used"), "{error}");
}

#[test]
fn a_plan_that_is_too_large_is_refused_by_a_named_limit() {
    let list =
        |count: usize, item: &dyn Fn(usize) -> String| Vec::from_iter((1..=count).map(item)).join(", ");
    let computes = list(10_000, &|at| format!("{{op: compute, as: x, expr: x + {at}}}"));
    let reduces = list(4_000, &|at| format!("{{as: r{at}, reduce: 'sum(x + r{})'}}", at - 1));
    let patterns = list(300, &|at| format!(r"{{op: filter, where: 'regexp_like(s, ''\w{{100}}{at}'')'}}"));
    let joins = list(20, &|at| {
        format!(
            "v{at}: {{from: v{0}, pipe: {{op: join, dataset: v{0}, on: {{left: id, right: id}}, select: []}}}}",
            at - 1
        )
    });
    for (document, limit) in [
        (format!("{{from: t, pipe: [{computes}]}}"), "`stages`"),
        (
            format!("{{from: t, pipe: {{op: sheet, formulas: [{{as: r0, reduce: sum(x)}}, {reduces}]}}}}"),
            "`stages`",
        ),
        (format!("{{from: t, pipe: [{patterns}]}}"), "`pattern_bytes`"),
        (format!("{{datasets: {{v0: {{key: id}}}}, views: {{{joins}}}}}"), "`columns`"),
    ] {
        let refusal = refusal(&document);
        assert!(refusal.code() == Code::Limit && refusal.message().contains(limit), "{refusal}");
    }
}

#[test]
fn a_stored_view_opens_even_if_it_is_past_the_limit_on_stages() {
    let folder = tempfile::tempdir().unwrap();
    let view = "{from: t, pipe: [{op: limit, n: 9}, {op: skip, n: 1}]}";
    built(Engine::builder().dir(folder.path()), view).insert(r#"[{"x": 1}, {"x": 2}]"#);
    let mut limits = tallyflow::Limits::default();
    limits.stages = 1;
    let fixture =
        Fixture { engine: Engine::builder().limits(limits).dir(folder.path()).build_inline().unwrap() };
    assert_eq!(fixture.insert(r#"{"x": 3, "new": 1}"#).rows(), "2 null; 3 1");
    assert_eq!(fixture.install(&view.replace('9', "8")).unwrap_err().code(), Code::Limit);
}

#[test]
fn what_can_never_work_is_warned_of_when_it_is_installed() {
    let warnings_of = |stage: &str| {
        let heard = Arc::new(Mutex::new(Vec::<String>::new()));
        let hearer = Arc::clone(&heard);
        let builder =
            Engine::builder().on_warning(move |warning| hearer.lock().unwrap().push(warning.into()));
        let columns = "{s: text, x: int, d: decimal(2), day: date, ts: timestamp, ok: bool}";
        let fixture =
            built(builder, &format!("{{datasets: {{t: {{columns: {columns}}}}}, from: t, pipe: {stage}}}"));
        assert_eq!(fixture.engine.list().unwrap().views[0].warnings.len(), heard.lock().unwrap().len());
        heard.lock().unwrap().concat()
    };
    let compute = |expr: &str| format!("{{op: compute, as: y, expr: \"{expr}\"}}");
    for hopeless in ["s - 1", "'a' - 1", "x > s", "upper(x)", "if(ok, 1, year(d))", "ok and x", "day < 3"] {
        let warning = warnings_of(&compute(hopeless));
        assert!(
            warning.starts_with("view `main`: stage 1 compute `y` can never work"),
            "{hopeless}: {warning}"
        );
    }
    assert!(warnings_of("{op: aggregate, aggs: {fn: sum, field: s}}").contains("`sum` needs numbers"));
    for sound in
        ["x / d", "ts > s", "year(s)", "cast(s as int) + 1", "day < ts", "ln(d)", "x + null", "1 / 0"]
    {
        assert_eq!(warnings_of(&compute(sound)), "", "{sound}");
    }
}

#[test]
fn a_name_in_the_wrong_place_is_told_where_it_belongs() {
    let closed = "datasets: {t: {columns: {k: int, c_ts: int}, closed: true}, u: {columns: {k: int, ts: int}, closed: true}}";
    for (stage, advice) in [
        (
            "{op: join, dataset: u, on: {left: k, right: k}, where: c_ts < ts}",
            "`where` sees only the right side",
        ),
        ("{op: aggregate, keys: [{expr: k % 2, as: odd}]}", "`keys` takes names"),
        ("{op: aggregate, keys: k % 2}", "`keys` takes names"),
        ("{op: sort, by: k + c_ts}", "`compute` it first"),
    ] {
        let refusal = refusal(&format!("{{{closed}, from: t, pipe: {stage}}}"));
        assert!(refusal.message().contains(advice), "{refusal}");
    }
}

#[test]
fn views_do_not_share_host_code_that_only_has_the_same_name() {
    struct Constants;
    impl Compiler for Constants {
        fn compile(&self, formula: &str) -> Result<Compiled, Failure> {
            let constant: i64 = formula.parse()?;
            Ok(Compiled::call("formula", [Compiled::name("id")], move |_| Ok(Value::from(constant))))
        }
    }
    let view =
        |constant| format!("{{from: t, pipe: {{op: sheet, formulas: {{as: y, expr: '{constant}'}}}}}}");
    let fixture =
        built(Engine::builder().compiler(Constants), &format!("views: {{a: {}, b: {}}}", view(1), view(2)));
    fixture.insert(r#"{"id": 0}"#);
    assert_eq!([fixture.shows("a"), fixture.shows("b")], ["0 1", "0 2"]);
}

#[test]
fn an_error_after_flatten_shows_a_short_list_and_abridges_a_long_one() {
    for between in ["", "{op: skip, n: 0}, ", "{op: filter, where: items is not null}, "] {
        let flatten = "{op: flatten, field: items, as: item}";
        let fixture = pipe(&format!("{flatten}, {between}{{op: compute, as: y, expr: 1 / item}}"));
        fixture.insert(r#"{"id": 1, "items": [0, 1]}"#);
        fixture.insert(&serde_json::json!({"id": 2, "items": Vec::from_iter(0..2_000)}).to_string());
        let errors = fixture.errors();
        let rows = Vec::from_iter(errors.first().iter().map(|error| error.row.as_ref().unwrap().to_string()));
        assert_eq!(rows, [r#"{"id":1,"items":[0,1],"item":0}"#, r#"{"id":2,"items":"…","item":0}"#]);
    }
}
