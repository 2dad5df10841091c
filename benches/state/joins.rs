//! The memory of two joins to small tables and a total, beside that of the stored rows alone.

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Engine, Inline, Pipeline, Transaction};
use tallyflow_benches::{measure, report_growth};

use crate::{print_row, scaled, total_of_sums};

const DATASETS: &str = "datasets:
  orders: {key: id, columns: {id: int, customer: int, product: int, total: int}}
  customers: {key: id, columns: {id: int, region: int}}
  products: {key: id, columns: {id: int, kind: int}}";
const CUSTOMERS: &str = "{op: join, dataset: customers, on: {left: customer, right: id}}";

/// Each shape's name, and the column by which its second join finds a product.
const SHAPES: [(&str, &str); 2] =
    [("by two columns of the rows", "product"), ("one by a column of the other", "region")];

/// Loads the orders under a view, or under none, and then changes as many again.
fn shop(second_key: Option<&str>) -> Engine<Inline> {
    let engine = Engine::builder().build_inline().unwrap();
    let mut document = String::from(DATASETS);
    if let Some(key) = second_key {
        let products = format!("{{op: join, dataset: products, on: {{left: {key}, right: id}}}}");
        let total = "{op: aggregate, keys: [region, kind], aggs: {fn: sum, field: total}}";
        document += &format!("\nfrom: orders\npipe: [{CUSTOMERS}, {products}, {total}]");
    }
    engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();

    let mut small = Transaction::new();
    for id in 0..1_000 {
        small = small.insert("customers", json!({"id": id, "region": id % 10}));
        small = small.insert("products", json!({"id": id, "kind": id % 20}));
    }
    engine.commit(small).unwrap();
    let orders = scaled(1_000_000);
    let mut rng = Rng::with_seed(1);
    for first in (0..2 * orders).step_by(1_000) {
        let mut batch = Transaction::new();
        for at in first..first + 1_000 {
            let id = if at < orders { at } else { rng.usize(..orders) };
            let [customer, product] = [0; 2].map(|_| rng.usize(..1_000));
            batch = batch
                .insert("orders", json!({"id": id, "customer": customer, "product": product, "total": 500}));
        }
        engine.commit(batch).unwrap();
    }
    if second_key.is_some() {
        let rows = engine.view("main").unwrap().snapshot().unwrap().rows;
        assert_eq!(total_of_sums(&rows), 500 * orders as i64);
    }
    engine
}

/// The work of the process that measures one shape.
pub fn report_memory(name: &str) {
    let second_key = SHAPES.iter().find(|(shape, _)| *shape == name).map(|(_, key)| *key);
    report_growth(|| shop(second_key));
}

pub fn memory() {
    let alone = measure("the rows alone")[0] / 1e6;
    for (shape, _) in SHAPES {
        let work = format!("two joins and a total over 1,000,000 rows, {shape}");
        print_row(&work, "the rows alone", [measure(shape)[0] / 1e6, alone], "MB");
    }
}
