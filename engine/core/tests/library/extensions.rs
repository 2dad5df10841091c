//! A host's own functions, aggregates and compiler.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::json;
use tallyflow::extend::{Accumulator, Aggregate, Compiled, Compiler, Failure};
use tallyflow::{Code, Engine, EngineBuilder, Pipeline, Transaction, Type, Value};

use crate::support::*;

fn over_t(builder: EngineBuilder, stages: &str) -> Fixture {
    built(builder, &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stages}]}}"))
}

/// The exclusive or of some ints. It takes 13 in before it panics, which must leave no trace.
#[derive(Clone)]
struct Xor(i64);

impl Accumulator for Xor {
    fn add(&mut self, value: &Value) -> Result<(), Failure> {
        let Value::Int(int) = value else { return Err("it takes ints".into()) };
        self.0 ^= int;
        assert!(*int != 13, "unlucky");
        Ok(())
    }

    fn remove(&mut self, value: &Value) -> Result<(), Failure> {
        self.add(value)
    }

    fn value(&self) -> Result<Value, Failure> {
        Ok(self.0.into())
    }
}

fn spread() -> Aggregate {
    Aggregate::over_ints(|sorted| {
        assert!(!sorted.contains(&13), "unlucky");
        Ok(sorted[sorted.len() - 1] - sorted[0])
    })
}

fn extended() -> EngineBuilder {
    let half = |arguments: &[Value]| match arguments[0] {
        Value::Int(13) => panic!("unlucky"),
        Value::Int(int) => Ok(Some(int / 2)),
        _ => Ok(None),
    };
    let builder = Engine::builder().function("half", 1, half).function("answer", 0, |_| Ok(42));
    builder
        .aggregate("xor", Aggregate::invertible(Xor(0)).sql_name("bit_xor"))
        .aggregate("spread", spread().returns(Type::Float))
}

#[test]
fn registered_code_works_in_aggregates_and_sheets_on_many_workers() {
    let engine = extended().workers(3).cached_groups(1).build().unwrap();
    let stages = "{op: aggregate, keys: g, aggs: [{fn: XOR, field: x, as: all}, {fn: xor, field: x, distinct: true}, {fn: spread, expr: half(x)}]},
        {op: sheet, formulas: [{as: top, reduce: xor(all) + answer()}]}";
    engine
        .install(
            &Pipeline::from_yaml(&format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stages}]}}"))
                .unwrap(),
        )
        .unwrap();
    let rows = [("a", Some(1)), ("a", Some(1)), ("a", Some(6)), ("a", Some(99)), ("b", Some(8)), ("c", None)];
    let rows = (0..).zip(rows).map(|(id, (g, x))| json!({"id": id, "g": g, "x": x}));
    engine.commit(rows.fold(Transaction::new(), |all, row| all.insert("t", row))).unwrap();
    engine.commit(Transaction::new().delete("t", 3)).unwrap();
    let snapshot = engine.view("main").unwrap().snapshot().unwrap();
    let rows = Vec::from_iter(
        snapshot.rows.iter().map(|row| Vec::from_iter(row.values().map(|value| value.to_string())).join(" ")),
    );
    assert_eq!(rows, ["a 6 7 3.0 56", "b 8 8 0.0 56", "c null null null 56"]);
    assert_eq!(snapshot.columns[3].ty, Type::Float);
}

#[test]
fn a_panic_in_registered_code_is_an_evaluation_error_that_heals() {
    let stages = [
        ("{op: project, select: {expr: half(x), as: y}}", "2; 3"),
        ("{op: aggregate, aggs: {fn: xor, field: x}}", "2"),
        ("{op: aggregate, keys: g, aggs: {fn: spread, field: x}}", "a 2.0"),
        ("{op: sheet, formulas: {as: y, reduce: xor(x) + spread(x)}}, {op: project, select: y}", "4.0; 4.0"),
    ];
    for (stage, healed) in stages {
        let fixture = over_t(extended(), stage);
        fixture
            .insert(r#"[{"id": 1, "g": "a", "x": 4}, {"id": 2, "g": "a", "x": 13}]"#)
            .insert(r#"{"id": 3, "g": "a", "x": 6}"#);
        let error = fixture.errors().first()[0].clone();
        assert!(
            error.code == Code::FunctionFailed && error.message.ends_with("failed: it panicked: unlucky"),
            "{error}"
        );
        assert_eq!(fixture.delete([2]).rows(), healed);
    }
}

#[test]
fn a_value_that_an_aggregate_cannot_take_or_give_is_an_error() {
    let message = |builder, function: &str| {
        let fixture = over_t(builder, &format!("{{op: aggregate, aggs: {{fn: {function}, field: x}}}}"));
        fixture.insert(r#"{"id": 1, "x": 0.5}"#).errors().first()[0].message.clone()
    };
    assert_eq!(message(extended(), "xor"), "`xor` failed: it takes ints");
    assert_eq!(message(extended(), "spread"), "`spread` needs ints, but got the float 0.5");
    let lies = Engine::builder()
        .aggregate("least1", Aggregate::over_floats(|sorted| Ok(sorted[0])).returns(Type::Int));
    assert_eq!(message(lies, "least1"), "`least1` failed: it gave the float 0.5, not the type int");
}

#[test]
fn a_kernel_runs_only_when_its_own_column_changes() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&runs);
    let counting = Aggregate::over_floats(move |sorted| Ok((counter.fetch_add(1, Relaxed), sorted[0]).1));
    let fixture = over_t(
        Engine::builder().aggregate("low", counting),
        "{op: sheet, formulas: {as: r, reduce: low(x) + sum(y)}}",
    );
    fixture.fill(100, |id| json!({"id": id, "x": id, "y": 0})).update(r#"{"id": 1, "y": 5}"#);
    assert_eq!(runs.load(Relaxed), 1);
    assert!(fixture.update(r#"{"id": 1, "x": -1}"#).rows().ends_with(" 4.0"));
    assert_eq!(runs.load(Relaxed), 2);
}

#[test]
fn a_name_that_is_built_in_or_repeated_is_refused() {
    for name in ["abs", "SUM", "median", "lag", "cast", "half", "Xor"] {
        assert_eq!(
            extended().function(name, 0, |_| Ok(1)).build().unwrap_err().code(),
            Code::NameClash,
            "{name}"
        );
        assert_eq!(
            extended().aggregate(name, spread()).build_inline().unwrap_err().code(),
            Code::NameClash,
            "{name}"
        );
    }
    assert_eq!(
        extended().aggregate("two words", spread()).build().unwrap_err().code(),
        Code::InvalidParameter
    );
}

#[test]
fn what_is_registered_is_for_that_engine_only() {
    let text = "{from: t, pipe: [{op: filter, where: half(x) > 1}]}";
    let capabilities = built(extended(), text).engine.capabilities().unwrap();
    assert!(capabilities.functions.contains(&"half".into()) && capabilities.stages.contains(&"sheet"));
    assert!(
        capabilities
            .aggregates
            .iter()
            .any(|known| known.name == "xor" && known.sql_name.as_deref() == Some("bit_xor"))
    );
    assert_eq!(refusal(text).code(), Code::UnknownFunction);
}

#[test]
fn an_engine_without_a_compiler_lists_sheet_as_unavailable_and_refuses_it() {
    let fixture = over_t(Engine::builder().without_compiler(), "{op: filter, where: id > 1}");
    let capabilities = fixture.engine.capabilities().unwrap();
    assert!(capabilities.unavailable == ["sheet"] && !capabilities.stages.contains(&"sheet"));
    assert_eq!(
        fixture.install("{from: t, pipe: [{op: sheet, formulas: {as: a, expr: 1}}]}").unwrap_err().code(),
        Code::Unavailable
    );
}

/// Postfix formulas, with an aggregate of their own.
struct Postfix(Arc<AtomicUsize>);

impl Compiler for Postfix {
    fn compile(&self, text: &str) -> Result<Compiled, Failure> {
        self.0.fetch_add(1, Relaxed);
        let mut stack = Vec::new();
        for word in text.split(' ') {
            let mut pop = || stack.pop().ok_or("the stack is empty");
            let next = match word {
                "spread" => Compiled::aggregate("spread", &spread(), pop()?),
                "total" => Compiled::named_aggregate("sum", pop()?),
                "minus" => Compiled::call("minus", [pop()?, pop()?], |pair| {
                    Ok(pair[1].as_f64().zip(pair[0].as_f64()).map(|(a, b)| a - b))
                }),
                "panic" => panic!("as asked"),
                name => Compiled::name(name),
            };
            stack.push(next);
        }
        Ok(stack.remove(0))
    }
}

#[test]
fn a_hosts_compiler_prepares_each_formula_once_and_brings_its_own_aggregates() {
    let compiled = Arc::new(AtomicUsize::new(0));
    let sheet = |formulas: &str| {
        format!(
            "{{datasets: {{t: {{key: id, columns: {{id: int, x: int, y: int}}}}}}, from: t, pipe: [{{op: sheet, formulas: [{formulas}]}}]}}"
        )
    };
    let builder = Engine::builder().compiler(Postfix(Arc::clone(&compiled)));
    let fixture =
        built(builder, &sheet("{as: gap, expr: r x minus}, {as: r, reduce: x total x spread minus}"));
    assert_eq!(
        fixture.insert(r#"[{"id": 1, "x": 2}, {"id": 2, "x": 7}]"#).rows(),
        "1 2 null 2.0 4.0; 2 7 null -3.0 4.0"
    );
    assert_eq!(
        fixture.counted(1, |stage| stage.cells_evaluated, |fixture| fixture.update(r#"{"id": 1, "y": 1}"#)),
        0
    );
    assert_eq!(compiled.load(Relaxed), 2);

    let refused = [
        ("{as: a, expr: minus}", Code::Syntax),
        ("{as: a, expr: panic}", Code::Syntax),
        ("{as: a, expr: a x minus}", Code::Cycle),
        ("{as: a, expr: x total}", Code::MisplacedAggregate),
        ("{as: a, reduce: x total spread}", Code::MisplacedAggregate),
    ];
    for (formula, code) in refused {
        assert_eq!(fixture.install(&sheet(formula)).unwrap_err().code(), code, "{formula}");
    }
}
