//! A JSON Schema of documents, for editors. It has the form of each key, and leaves the rules between keys to the
//! reader.

use serde_json::{Map, Value, json};

use super::condition;
use super::dataset::SCHEMA_KEYS;
use super::stage::stage_keys;
use super::stream::{EXPIRE_KEYS, TIME_KEYS};
use super::view::VIEW_KEYS;
use crate::front::capabilities::Capabilities;

/// The schema for an engine that `has` these things. Each of its `sources` comes with the keys that it takes.
pub(crate) fn schema<'a>(
    has: &Capabilities,
    sources: impl Iterator<Item = (&'a str, &'a [&'a str])>,
) -> Value {
    let aggregates = Vec::from_iter(has.aggregates.iter().map(|aggregate| &*aggregate.name));
    let functions =
        Vec::from_iter(has.window_functions.iter().map(|name| &**name).chain(aggregates.iter().copied()));
    let stages = stage_keys().filter(|(op, _)| has.stages.contains(op)).map(|(op, keys)| {
        let mut stage = object(op, &[&["op"], keys].concat());
        if op == "window" {
            stage["properties"]["fn"] = suggested(&functions);
        }
        json!({"if": {"properties": {"op": {"const": op}}, "required": ["op"]}, "then": stage})
    });
    let mut aggregate = object("aggs", super::aggregate::KEYS);
    aggregate["properties"]["fn"] = suggested(&aggregates);
    let mut source_forms = Vec::new();
    for (name, keys) in sources {
        let mut source = object("source", &[&[name, "onBadRecord"], keys].concat());
        source["required"] = json!([name]);
        source_forms.push(source);
    }
    // An `anyOf` may not be empty.
    if has.sources.is_empty() {
        source_forms.push(json!({"type": "object"}));
    }
    let mut test = object("where", &["expr", "and", "or", "not", "field", "op", "value"]);
    test["properties"]["op"] = json!({"enum": Vec::from_iter(condition::test_ops())});

    let mut document = object("document", &[&["datasets", "views"], VIEW_KEYS].concat());
    document["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    document["title"] = json!("A tallyflow pipeline");
    document["definitions"] = json!({
        "dataset": object("dataset", &[SCHEMA_KEYS, &["source"]].concat()),
        "source": {"anyOf": source_forms},
        "view": object("view", VIEW_KEYS),
        "stage": {"type": "object", "required": ["op"], "properties": {"op": {"enum": has.stages}}, "allOf": Vec::from_iter(stages)},
        "aggregate": aggregate,
        "condition": any_of([text(), test]),
    });
    document
}

/// A map of these keys, any of which may be left empty.
fn object(owner: &str, keys: &[&str]) -> Value {
    let properties = Map::from_iter(
        keys.iter().map(|key| (key.to_string(), any_of([form(owner, key), json!({"type": "null"})]))),
    );
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

/// What a key takes, in the map or the stage that `owner` names.
fn form(owner: &str, key: &str) -> Value {
    let choice = |names: &[&str]| json!({"enum": names});
    let named = |form: Value| json!({"type": "object", "additionalProperties": any_of([form, json!({"type": "null"})])});
    let text_or = |keys: &[&str]| any_of([text(), object(key, keys)]);
    let types = || {
        suggested(&[
            "bool",
            "int",
            "float",
            "decimal(2)",
            "numeric",
            "text",
            "date",
            "timestamp",
            "interval",
            "json",
            "list(text)",
        ])
    };
    match (owner, key) {
        (_, "onBadRecord") => choice(&["stop", "skip"]),
        ("source", _) => text(),
        (_, "datasets") => named(defined("dataset")),
        (_, "views") => named(defined("view")),
        (_, "source") => defined("source"),
        (_, "pipe") => list(defined("stage")),
        (_, "aggs") => list(defined("aggregate")),
        (_, "agg") => defined("aggregate"),
        (_, "where" | "not" | "condition") | ("assert", "expr") => defined("condition"),
        (_, "and" | "or") => list(defined("condition")),
        ("document" | "view", "from") => text_or(&["dataset"]),
        ("join" | "lookup" | "related" | "union", "dataset") => text_or(&["from", "pipe"]),
        ("dataset", "columns") => {
            named(any_of([types(), object(key, &["type", "unit", "order", "required", "wallClock"])]))
        }
        (_, "type") => types(),
        (_, "time") => object(key, TIME_KEYS),
        (_, "expire") => object(key, EXPIRE_KEYS),
        ("time", "by") => text(),
        ("time", "producers") => list(text()),
        ("project", "select") => list(text_or(&["field", "expr", "as"])),
        ("bucket", "by") => choice(&["dayOfWeek", "month"]),
        ("sort" | "topPerGroup", "by") | (_, "orderBy") => list(text_or(super::sort::KEYS)),
        (_, "key" | "keys" | "columns" | "select" | "by" | "partitionBy" | "order") => list(text()),
        (_, "map") => named(text()),
        (_, "on") => list(object(key, &["left", "right"])),
        (_, "asOf") => object(key, &["left", "right", "tolerance"]),
        ("join" | "lookup", "within") => object(key, super::join::WITHIN_KEYS),
        (_, "at") => choice(&["arrival"]),
        ("carry", "formulas") => list(object(key, &["as", "expr"])),
        (_, "formulas") => list(object(key, super::sheet::FORMULA_KEYS)),
        (_, "values") => list(any_of([text(), json!({"type": "null"})])),
        ("timeBucket" | "hop", "offset") => text(),
        (_, "ranges") => list(object(key, &["label", "from", "to"])),
        (_, "frame") => object(key, super::frame::KEYS),
        ("frame", "from" | "to") => object("bound", &["preceding", "following"]),
        ("frame", "exclude") => choice(&["none", "row", "group", "ties"]),
        (_, "nulls") => choice(&["first", "last"]),
        ("sheet", "onError") => choice(&["fail", "null"]),
        (_, "onError") => choice(&["fail", "skip"]),
        (_, "start") => choice(&["now"]),
        (_, "emit") => choice(&["changes", "final"]),
        ("frame", "mode") => choice(&["rows", "range", "groups"]),
        ("lookup", "mode") => choice(&["inner", "left"]),
        (_, "mode") => choice(&["inner", "left", "right", "full", "semi", "anti"]),
        (_, "regime") => choice(&["eager", "lazy"]),
        (_, "dir") => choice(&["asc", "desc"]),
        (_, "unit") => choice(&["s", "ms", "us", "ns"]),
        (_, "kernel") => choice(&["geometric", "weibull_cdf", "weibull_pdf"]),
        (
            _,
            "closed" | "required" | "wallClock" | "keepRows" | "distinct" | "preserveEmpty" | "cumulative"
            | "normalize",
        ) => {
            json!({"type": "boolean"})
        }
        (_, "n" | "offset" | "maxGroups" | "maxLag" | "columnBudgetBytes") => {
            json!({"type": "integer", "minimum": 0})
        }
        (_, "width" | "alpha" | "decay" | "shape" | "scale") => json!({"type": "number"}),
        (_, "value" | "default" | "args") => json!({}),
        _ => text(),
    }
}

/// A name or an expression, which may be any scalar.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

fn suggested(names: &[&str]) -> Value {
    any_of([json!({"enum": names}), json!({"type": "string"})])
}

/// One item may be written without the brackets.
fn list(item: Value) -> Value {
    any_of([json!({"type": "array", "items": item}), item])
}

fn defined(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn any_of(forms: [Value; 2]) -> Value {
    json!({"anyOf": forms})
}
