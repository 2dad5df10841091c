//! A chain of joins stores its rows after all, if fetching them costs far more than it gives out.

use serde_json::json;
use tallyflow::{Engine, Pipeline, Transaction};

const DATASETS: &str = "datasets:
  orders: {key: id, columns: {id: int, customer: int, product: int}}
  customers: {key: id, columns: {id: int, region: int}}
  labels: {key: id, columns: {id: int, label: int}}
";
const CUSTOMERS: &str = "{op: join, dataset: customers, on: {left: customer, right: id}}";

/// Orders of one product, and customers in one region. The second join finds its label by one of those two.
fn shop(workers: usize, key: &str, orders: i64, customers: i64) -> Engine {
    let labels = format!("{{op: join, dataset: labels, on: {{left: {key}, right: id}}}}");
    let text = format!("{DATASETS}from: orders\npipe: [{CUSTOMERS}, {labels}]");
    let engine = Engine::builder().workers(workers).build().unwrap();
    engine.install(&Pipeline::from_yaml(&text).unwrap()).unwrap();
    let mut rows = Transaction::new().insert("labels", json!({"id": 0, "label": 0}));
    for id in 0..customers {
        rows = rows.insert("customers", json!({"id": id, "region": 0}));
    }
    for id in 0..orders {
        rows = rows.insert("orders", json!({"id": id, "customer": id, "product": 0}));
    }
    engine.commit(rows).unwrap();
    engine
}

fn relabel(engine: &Engine, label: i64) {
    engine.commit(Transaction::new().insert("labels", json!({"id": 0, "label": label}))).unwrap();
}

fn fetches(engine: &Engine) -> bool {
    engine.explain("main").unwrap().contains("fetch")
}

#[test]
fn a_chain_that_fetches_rows_for_nothing_comes_to_store_them_and_a_subscriber_hears_nothing_of_that() {
    for workers in [1, 3] {
        for (key, orders, customers) in [("product", 2_000, 1), ("region", 1, 2_000)] {
            let engine = shop(workers, key, orders, customers);
            let events = engine.view("main").unwrap().subscribe().unwrap();
            assert_eq!(events.try_iter().count(), 1);
            assert!(fetches(&engine));
            for label in 1..=7 {
                relabel(&engine, label);
                let [event] = &Vec::from_iter(events.try_iter())[..] else { panic!("not one event") };
                assert_eq!(event.changes().len(), 1);
                assert_eq!(event.changes()[0].row().get("label"), Some(label.into()));
            }
            while engine.view_info("main").unwrap().unwrap().building.is_some() {}
            assert!(!fetches(&engine), "{key}");
            assert_eq!(events.try_iter().count(), 0);
        }
    }
}

#[test]
fn a_chain_that_uses_what_it_fetches_goes_on_storing_nothing() {
    for key in ["product", "region"] {
        let engine = shop(1, key, 1_000, 1_000);
        for label in 1..=20 {
            relabel(&engine, label);
        }
        assert!(fetches(&engine), "{key}");
    }
}
