//! Writes an installed definition out again, as JSON or as YAML.

use serde_json::value::RawValue;
use tallyflow_operators::value::Datum;

use super::fields::{map_key, quoted};
use super::tree::{self, Content, Node};
use crate::data::Limits;

/// A list or a map that is longer than this gets a line for each item.
const WIDTH: usize = 90;

pub(crate) fn to_json(definition: &str) -> String {
    json(&parse(definition))
}

pub(crate) fn to_yaml(definition: &str) -> String {
    let root = parse(definition);
    block(&root).unwrap_or_else(|| vec![flow(&root)]).join("\n") + "\n"
}

fn parse(definition: &str) -> Node {
    tree::parse(definition, &Limits::loosest()).expect("it was read when it was installed")
}

fn joined(open: &str, items: impl Iterator<Item = String>, close: &str) -> String {
    format!("{open}{}{close}", Vec::from_iter(items).join(", "))
}

fn json(node: &Node) -> String {
    match &node.content {
        Content::Map(entries) => joined(
            "{",
            entries.iter().map(|(key, value)| format!("{}: {}", quoted(&key.value), json(value))),
            "}",
        ),
        Content::List(items) => joined("[", items.iter().map(json), "]"),
        Content::Plain(text) if serde_json::from_str::<&RawValue>(text).is_ok() => text.clone(),
        // Such as `0x10` or `True`.
        Content::Plain(_) => serde_json::to_string(&node.scalar()).expect("a value serialises"),
        Content::Quoted(text) => quoted(text),
    }
}

/// Text, with quotes only if it would not read the same without.
fn text(text: &str, quote: fn(&str) -> String) -> String {
    let bare = Node { content: Content::Plain(text.into()), span: 0..0 };
    let starts_safely = text.starts_with(|first: char| first.is_ascii_alphanumeric() || "_(".contains(first));
    let ends_safely = text.ends_with(|last: char| last.is_ascii_alphanumeric() || "_)'".contains(last));
    let is_plain = |character: char| character.is_ascii_alphanumeric() || " _()+-*/<>=.'".contains(character);
    let is_safe = starts_safely
        && ends_safely
        && text.chars().all(is_plain)
        && text.len() <= 1_000
        && matches!(bare.scalar(), Some(Datum::Text(_)));
    if is_safe { text.into() } else { quote(text) }
}

/// Writes a node on one line, in YAML's flow style.
fn flow(node: &Node) -> String {
    match &node.content {
        Content::Map(entries) if entries.is_empty() => "{}".into(),
        Content::Map(entries) => joined(
            "{ ",
            entries.iter().map(|(key, value)| format!("{}: {}", text(&key.value, map_key), flow(value))),
            " }",
        ),
        Content::List(items) => joined("[", items.iter().map(flow), "]"),
        Content::Plain(plain) => plain.clone(),
        Content::Quoted(value) => text(value, quoted),
    }
}

/// The lines of a node that does not fit on one, or of a list of maps.
fn spread(node: &Node) -> Option<Vec<String>> {
    let has_maps = matches!(&node.content, Content::List(items) if items.iter().any(Node::is_map));
    block(node).filter(|_| has_maps || flow(node).len() > WIDTH)
}

/// Writes a map or a list in YAML's block style. It is `None` for a scalar, an empty node, or a map with a long key.
fn block(node: &Node) -> Option<Vec<String>> {
    let mut lines = Vec::new();
    match &node.content {
        Content::Map(entries) if entries.iter().all(|(key, _)| key.value.len() <= WIDTH) => {
            for (key, value) in entries {
                let key = text(&key.value, map_key);
                match spread(value) {
                    Some(below) => {
                        lines.push(format!("{key}:"));
                        lines.extend(below.iter().map(|line| format!("  {line}")));
                    }
                    None => lines.push(format!("{key}: {}", flow(value))),
                }
            }
        }
        Content::List(items) => {
            for item in items {
                let item_lines = spread(item).unwrap_or_else(|| vec![flow(item)]);
                for (at, line) in item_lines.iter().enumerate() {
                    let marker = if at == 0 { '-' } else { ' ' };
                    lines.push(format!("{marker} {line}"));
                }
            }
        }
        _ => {}
    }
    if lines.is_empty() { None } else { Some(lines) }
}
