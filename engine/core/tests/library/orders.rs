//! Intrinsic orders, a host's own, and the public comparator.

use tallyflow::{Code, Comparator, Engine};

use crate::support::*;

const TIERS: &str = r#"[{"id": 1, "tier": "gold"}, {"id": 2}, {"id": 3, "tier": "tin"}, {"id": 4, "tier": "silver"},
    {"id": 5, "tier": "gold"}, {"id": 6, "tier": "bronze"}]"#;
const TIER: &str = "id: int, tier: {type: text, order: [silver, gold]}";

#[test]
fn a_dataset_is_in_the_intrinsic_order_of_its_key() {
    let fixture = document("{datasets: {t: {key: k, columns: {k: {type: text, order: [z, y]}}}}, from: t}");
    assert_eq!(fixture.insert(r#"[{"k": "a"}, {"k": "y"}, {"k": "z"}]"#).rows(), "z; y; a");
}

#[test]
fn the_comparator_orders_rows_as_a_sort_does() {
    let by = [("asc", Comparator::new().ascending("tier")), ("desc", Comparator::new().descending("tier"))];
    for ((direction, by), expected) in by.into_iter().zip(["4; 1; 5; 6; 3; 2", "3; 6; 1; 5; 4; 2"]) {
        let sorted = typed(
            TIER,
            &format!("{{op: sort, by: {{field: tier, dir: {direction}}}}}, {{op: project, select: id}}"),
        );
        assert_eq!(sorted.insert(TIERS).rows(), expected);
        let mut rows = typed(TIER, "").insert(TIERS).engine.view("main").unwrap().snapshot().unwrap().rows;
        rows.reverse();
        rows.sort_by(|left, right| by.compare(left, right));
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| row.get("id").unwrap().to_string())).join("; "),
            expected
        );
    }
}

#[test]
fn a_registered_order_governs_sorts_groups_and_ties_and_its_failure_heals() {
    let builder = Engine::builder().key_order("by_length", |name| match name.to_string().len() {
        0 => Err("it is empty".into()),
        len => Ok(len as i64),
    });
    let text = "
datasets: {t: {key: id, columns: {tier: {type: text, order: by_length}}}}
views:
  groups: {from: t, pipe: {op: aggregate, keys: tier}}
  main: {from: groups, pipe: {op: window, fn: rank, as: place, orderBy: {field: tier, dir: desc}}}";
    let fixture = built(builder.clone(), text);
    assert_eq!(fixture.insert(TIERS).rows(), "tin 4; gold 3; bronze 1; silver 1; null 5");
    assert_eq!(fixture.insert(r#"{"id": 9, "tier": ""}"#).rows(), "error function_failed");
    assert!(fixture.delete([9]).rows().starts_with("tin 4;"));

    assert_eq!(fixture.engine.capabilities().unwrap().key_orders, ["by_length"]);
    assert!(
        refusal(text).to_string().starts_with("line 2, column 61: `order` is a list of labels, or a name")
    );
    assert_eq!(builder.key_order("by_length", |_| Ok(0)).build().unwrap_err().code(), Code::NameClash);
}

#[test]
fn labels_must_be_distinct_and_of_a_text_column() {
    for (column, words) in
        [("{type: text, order: [a, a]}", "two labels"), ("{type: int, order: [1]}", "only if it is text")]
    {
        assert!(refusal(&format!("datasets: {{t: {{columns: {{x: {column}}}}}}}")).message().contains(words));
    }
}
