//! Each rewrite: its plan before and after, and the work that it saves, by counters.
//!
//! `INSTA_UPDATE=always cargo test --test library rewrites` writes the plans anew.

use serde_json::json;
use tallyflow::{Engine, StageStats, Transaction};

use crate::support::*;

const SHOP: &str = "datasets:
  orders: {key: id, columns: {id: int, customer: int, product: int, total: int, note: text}}
  customers: {key: id, columns: {id: int, region: text, email: text}}
  products: {key: id, columns: {id: int, kind: text}}
  lines: {key: [order, n], columns: {order: int, n: int, units: int}}
";
const CUSTOMERS: &str = "{op: join, dataset: customers, on: {left: customer, right: id}}";
const PRODUCTS: &str = "{op: join, dataset: products, on: {left: product, right: id}}";
const LINES: &str = "{op: join, dataset: lines, on: {left: id, right: order}}";
const BY_REGION: &str = "{op: aggregate, keys: region, aggs: {fn: sum, field: total}}";

fn over_orders(stages: &[&str]) -> String {
    format!("{SHOP}from: orders\npipe: [{}]", stages.join(", "))
}

fn before_and_after(rewrite: &str, stages: &[&str]) -> String {
    let [before, after] = [Engine::builder().without_rewrite(rewrite), Engine::builder()].map(|builder| {
        let plan = built(builder, &over_orders(stages)).engine.explain("main").unwrap();
        String::from_iter(plan.lines().filter(|line| line.starts_with("  #")).map(|line| format!("{line}\n")))
    });
    format!("{}\n\nbefore:\n{before}\nafter:\n{after}", stages.join("\n"))
}

/// A thousand orders, of ten customers and ten products.
fn shop(stages: &[&str]) -> Fixture {
    let fixture = document(&over_orders(stages));
    fixture.fill_in("customers", 10, |id| json!({"id": id, "region": format!("r{}", id % 2)}));
    fixture.fill_in("products", 10, |id| json!({"id": id, "kind": format!("k{id}")}));
    fixture.fill_in(
        "orders",
        1_000,
        |id| json!({"id": id, "customer": id % 10, "product": id / 100, "total": id}),
    );
    fixture
}

fn stages_of(fixture: &Fixture, view: &str) -> Vec<StageStats> {
    fixture.engine.view(view).unwrap().stats().unwrap().stages
}

fn bytes(fixture: &Fixture) -> u64 {
    let stats = fixture.engine.stats().unwrap();
    let stages = stats.views.iter().flat_map(|view| &view.stages).map(|stage| stage.bytes);
    stages.chain(stats.indexes.iter().map(|index| index.bytes)).sum()
}

fn update(fixture: &Fixture, dataset: &str, patch: serde_json::Value) {
    fixture.engine.commit(Transaction::new().update(dataset, patch)).unwrap();
}

#[test]
fn plans() {
    let filter = "{op: filter, where: total > 100 and region = 'north'}";
    insta::assert_snapshot!("push_down", before_and_after("push_down", &[CUSTOMERS, PRODUCTS, filter]));
    let may_fail = "{op: filter, where: 100 / total > 1}";
    insta::assert_snapshot!("push_down_guard", before_and_after("push_down", &[CUSTOMERS, may_fail]));
    let northern = "{op: filter, where: region = 'north'}";
    insta::assert_snapshot!("join_order", before_and_after("join_order", &[LINES, CUSTOMERS, northern]));
    let lookup = "{op: lookup, dataset: customers, on: {left: customer, right: id}}";
    insta::assert_snapshot!("push_limits", before_and_after("push_limits", &[lookup, "{op: limit, n: 5}"]));
    let mean = "{op: sheet, formulas: {as: mean, reduce: avg(total)}}";
    insta::assert_snapshot!(
        "threshold",
        before_and_after("threshold", &[mean, "{op: filter, where: total > mean}"])
    );
    insta::assert_snapshot!(
        "find_by_key",
        before_and_after("find_by_key", &["{op: filter, where: customer = 7}"])
    );
    insta::assert_snapshot!("aggregate_early", before_and_after("aggregate_early", &[CUSTOMERS, BY_REGION]));
    insta::assert_snapshot!("delta_join", before_and_after("delta_join", &[CUSTOMERS, PRODUCTS]));
    let running = "{op: window, fn: running_sum, field: total, orderBy: id, as: so_far}";
    insta::assert_snapshot!("defer_ranks", before_and_after("defer_ranks", &[running]));
    insta::assert_snapshot!("prune", before_and_after("prune", &[CUSTOMERS, PRODUCTS, BY_REGION]));
}

#[test]
fn a_filter_after_two_joins_costs_what_one_before_them_does() {
    // The second can fail, so it is only a guard that goes ahead.
    for condition in ["total < 10", "total + 1 <= 10"] {
        let filter = format!("{{op: filter, where: {condition}}}");
        let [first, last] = [shop(&[&filter, CUSTOMERS, PRODUCTS]), shop(&[CUSTOMERS, PRODUCTS, &filter])];
        assert_eq!(first.rows(), last.rows());
        assert_eq!([1, 2].map(|join| last.stage(join).rows_out), [10, 10]);
        assert!(bytes(&last) * 10 <= bytes(&first) * 12, "{} and {}", bytes(&last), bytes(&first));
    }
}

#[test]
fn a_filter_of_a_joined_table_thins_the_rows_before_a_join_that_multiplies_them() {
    let fixture = shop(&[LINES, PRODUCTS, "{op: filter, where: kind = 'k3'}"]);
    fixture.fill_in("lines", 3_000, |at| json!({"order": at / 3, "n": at % 3}));
    assert_eq!((fixture.stage(2).rows_out, fixture.stage(1).rows_out), (100, 300));
}

#[test]
fn a_filter_that_moves_hides_no_error_of_the_stages_before_it() {
    let fixture = shop(&[
        CUSTOMERS,
        "{op: compute, as: ratio, expr: 1 / (total - 500)}",
        "{op: filter, where: id < 3}",
    ]);
    let errors = fixture.errors();
    assert_eq!((errors.count(), errors.first()[0].stage), (1, 2));
    assert_eq!(fixture.stage(1).rows_out, 4);
}

#[test]
fn a_limit_after_a_lookup_has_only_its_own_rows_looked_up() {
    let fixture =
        shop(&["{op: lookup, dataset: customers, on: {left: customer, right: id}}", "{op: limit, n: 5}"]);
    assert_eq!(fixture.stage(1).rows_out, 5);
}

#[test]
fn an_update_to_an_unread_column_of_a_joined_table_gets_no_further() {
    let fixture = shop(&[CUSTOMERS, "{op: compute, as: total, expr: total * 2}", BY_REGION]);
    let joined = |patch| {
        let before = fixture.stage(1).rows_out;
        update(&fixture, "customers", patch);
        fixture.stage(1).rows_out - before
    };
    assert_eq!(joined(json!({"id": 3, "email": "new"})), 0);
    assert_eq!(joined(json!({"id": 3, "region": "new"})), 100);
}

#[test]
fn a_chain_of_joins_keeps_no_rows_and_reads_the_tables_that_have_its_keys() {
    let by_both = "{op: aggregate, keys: [region, kind], aggs: {fn: count, field: total, distinct: true}}";
    let fixture = shop(&[CUSTOMERS, PRODUCTS, by_both]);
    let stats = fixture.engine.stats().unwrap();
    let indexes =
        Vec::from_iter(stats.indexes.iter().map(|index| format!("{} {:?}", index.source, index.columns)));
    assert_eq!(indexes, [r#"orders ["customer"]"#, r#"orders ["product"]"#]);
    assert!(stats.indexes.iter().all(|index| index.bytes < 1_000 * 8), "{:?}", stats.indexes);
    assert_eq!([1, 2].map(|join| fixture.stage(join).bytes), [0, 0]);

    let recalled = |patch| {
        let before = fixture.stage(2).rows_touched;
        update(&fixture, "products", patch);
        fixture.stage(2).rows_touched - before
    };
    assert_eq!(recalled(json!({"id": 3, "unread": 1})), 0);
    assert_eq!(recalled(json!({"id": 3, "kind": "k4"})), 100);
    assert!(fixture.rows().starts_with("r0 k0 50; r0 k1 50; r0 k2 50; r0 k4 100;"), "{}", fixture.rows());
}

#[test]
fn a_join_by_a_column_of_an_earlier_ones_right_side_keeps_no_rows_either() {
    let managers = "{op: lookup, dataset: products, on: {left: manager, right: id}}";
    let fixture = shop(&[
        CUSTOMERS,
        managers,
        "{op: filter, where: id / 1 < 3 or kind is null}",
        "{op: project, select: [id, kind]}",
    ]);
    for id in 0..10 {
        update(&fixture, "customers", json!({"id": id, "manager": id / 2}));
    }
    let changed = fixture.counted(
        2,
        |stage| stage.rows_out,
        |fixture| fixture.insert_into("products", r#"{"id": 0, "kind": "new"}"#),
    );
    assert_eq!((changed, fixture.stage(2).bytes, fixture.rows()), (200, 0, "0 new; 1 new; 2 k1".into()));
}

#[test]
fn a_join_on_two_columns_reads_the_table_in_whichever_order_they_are_written() {
    let fixture =
        shop(&["{op: join, dataset: lines, on: [{left: product, right: n}, {left: id, right: order}]}"]);
    assert!(fixture.engine.explain("main").unwrap().contains("`lines` by its key"));
}

#[test]
fn an_error_shows_the_columns_that_were_pruned_as_they_now_are() {
    let fixture = shop(&[CUSTOMERS, "{op: compute, as: total, expr: 1 / (total - 13)}", BY_REGION]);
    let shown = || fixture.errors().first()[0].row.as_ref().unwrap().to_string();
    let row = r#"{"id":13,"customer":3,"product":0,"total":13,"note":null,"region":"r1","email":null}"#;
    assert_eq!(shown(), row);

    let subscription = fixture.main().subscribe().unwrap();
    update(&fixture, "customers", json!({"id": 3, "email": "new", "phone": 5}));
    assert_eq!(shown(), row.replace(r#""email":null"#, r#""email":"new","phone":5"#));
    assert!(drain(&subscription)[1].contains(r#""phone":5"#));
}

#[test]
fn a_new_column_that_no_view_reads_rebuilds_nothing() {
    let window = "{op: window, fn: lag, field: total, orderBy: id, as: last}";
    for stages in [[CUSTOMERS, BY_REGION], [window, "{op: project, select: last}"]] {
        let fixture = shop(&stages);
        // A view that was built again would have counted each row just once.
        update(&fixture, "orders", json!({"id": 1, "total": 0}));
        for (dataset, column) in [("orders", "gift"), ("orders", "coupon"), ("customers", "phone")] {
            update(&fixture, dataset, json!({"id": 1, column: 1}));
            assert!(fixture.stage(1).rows_in > 1_000, "{column} in {stages:?}");
        }
    }
}

#[test]
fn a_new_column_still_clashes_arrives_and_shows() {
    let fixture = shop(&[CUSTOMERS, BY_REGION]);
    fixture
        .install(
            "views: {whole: {from: customers}, awaiting: {from: customers, pipe: {op: project, select: c}}}",
        )
        .unwrap();
    for column in ["a", "b", "c"] {
        update(&fixture, "customers", json!({"id": 0, column: column}));
    }
    assert!(fixture.shows("whole").starts_with("0 r0 null a b c;"));
    assert!(fixture.shows("awaiting").starts_with("c; null;"));
    assert_eq!(fixture.rows(), "r0 249500; r1 250000");
    update(&fixture, "orders", json!({"id": 0, "z": 1}));
    update(&fixture, "orders", json!({"id": 0, "b": 1}));
    assert_eq!(fixture.rows(), "error name_clash");
}

#[test]
fn a_moving_mean_tests_only_the_rows_that_it_passes() {
    for rows in [1_000, 10_000] {
        let fixture =
            pipe("{op: sheet, formulas: {as: mean, reduce: avg(x)}}, {op: filter, where: x > mean}");
        fixture.fill(rows, |id| json!({"id": id, "x": id}));
        let before = fixture.stage(2);
        // The mean goes up by three.
        update(&fixture, "t", json!({"id": rows - 1, "x": 4 * rows - 1}));
        let after = fixture.stage(2);
        assert_eq!(
            (after.cells_evaluated - before.cells_evaluated, after.rows_out - before.rows_out),
            (3, 4)
        );
        assert_eq!(fixture.stage(1).cells_evaluated, rows as u64 + 3);
    }
}

#[test]
fn a_comparison_with_a_total_behind_a_lazy_gate_fails_only_in_the_groups_that_are_asked_for() {
    let children = "{from: u, pipe: [{op: sheet, formulas: {as: mean, reduce: avg(uid)}}, {op: filter, where: x > mean}]}";
    let fixture = linked(&format!(
        "{{op: related, dataset: {children}, on: {{left: id, right: k}}, aggs: {{fn: count}}, regime: lazy}}"
    ));
    fixture
        .insert(r#"{"id": 1}"#)
        .insert_into("u", r#"[{"uid": 1, "k": 1, "x": 9}, {"uid": 2, "k": 2, "x": "text"}]"#);
    assert_eq!(fixture.rows(), "1 1");
    assert_eq!(fixture.insert(r#"{"id": 2}"#).rows(), "error wrong_type");
}

#[test]
fn a_write_reaches_only_the_filtered_views_that_it_concerns() {
    for dataset in ["{key: id}", "{keepRows: false, closed: true, columns: {id: int, g: int}}"] {
        let view = |g| format!("v{g}: {{from: t, pipe: {{op: filter, where: g = {g}}}}}");
        let views = Vec::from_iter((0..50).map(view)).join(", ");
        let fixture = document(&format!("{{datasets: {{t: {dataset}}}, views: {{{views}}}}}"));
        fixture.insert(r#"{"id": 0, "g": -1}"#);
        let ticks = || Vec::from_iter(fixture.engine.stats().unwrap().views.iter().map(|view| view.ticks));
        let before = ticks();
        fixture.insert(r#"{"id": 1, "g": 7}"#).insert(r#"{"id": 1, "g": 8}"#);
        let woken = Vec::from_iter((0..50).filter(|at| ticks()[*at] > before[*at]));
        assert_eq!((woken, fixture.shows("v8")), (vec![7, 8], "1 8".into()));
    }
}

#[test]
fn views_with_an_equal_part_share_it_for_as_long_as_either_lasts() {
    let fixture = shop(&[CUSTOMERS, BY_REGION, "{op: limit, n: 1}"]);
    update(&fixture, "orders", json!({"id": 0, "total": 2}));
    let other = format!(
        "views: {{other: {{from: orders, pipe: [{CUSTOMERS}, {BY_REGION}, {{op: filter, where: sum > 0}}]}}}}"
    );
    fixture.install(&other).unwrap();
    // A Reduce of its own would not have seen that update.
    assert_eq!(stages_of(&fixture, "other")[0].accumulator_updates, 1_002);

    update(&fixture, "orders", json!({"id": 0, "total": 4}));
    assert_eq!((fixture.rows(), fixture.stage(1).accumulator_updates), ("r0 249504".into(), 1_004));
    fixture.engine.drop_view("main").unwrap();
    update(&fixture, "orders", json!({"id": 0, "total": 6}));
    assert_eq!(fixture.shows("other"), "r0 249506; r1 250000");
}

#[test]
fn a_replaced_view_keeps_the_state_of_what_is_the_same_with_its_errors() {
    let ratio = "{op: compute, as: total, expr: 1000 / (total - 13)}";
    let fixture = shop(&[CUSTOMERS, ratio, BY_REGION]);
    update(&fixture, "orders", json!({"id": 0, "total": 2}));
    let folds = fixture.stage(3).accumulator_updates;

    fixture
        .install(&over_orders(&[
            "{op: drop, columns: note}",
            CUSTOMERS,
            ratio,
            BY_REGION,
            "{op: limit, n: 1}",
        ]))
        .unwrap();
    assert_eq!((folds, fixture.stage(4).accumulator_updates), (1_001, 1_001));
    assert_eq!(fixture.errors().first()[0].stage, 3);
    update(&fixture, "orders", json!({"id": 13, "total": 14}));
    assert!(fixture.rows().starts_with("r0 "));
}

#[test]
fn a_view_over_another_follows_it_when_the_dataset_is_declared_again_and_gains_a_column() {
    let declared = |more: &str| {
        format!(
            "datasets: {{t: {{key: id, columns: {{x: int, ts: timestamp}}, expire: {{field: ts, after: 1h{more}}}}}}}"
        )
    };
    let views = "views:
      all: {from: t}
      narrow: {from: t, pipe: {op: project, select: [id, x]}}
      main: {from: narrow, pipe: {op: aggregate, aggs: {fn: sum, field: x}}}";
    let fixture = document(&format!("{}\n{views}", declared("")));
    fixture.insert(r#"{"id": 1, "x": 1}"#).install(&declared(", maxAhead: 1d")).unwrap();
    assert_eq!(fixture.insert(r#"{"id": 2, "x": 10, "note": "new"}"#).rows(), "11");
    assert_eq!(fixture.delete([2]).rows(), "1");
}

#[test]
fn a_final_view_hears_the_watermark_through_a_view_that_is_found_by_key() {
    let stream = "{columns: {k: int, ts: timestamp}, closed: true, time: {field: ts}}";
    let filtered = (1..=4).map(|k| format!("v{k}: {{from: t, pipe: {{op: filter, where: k = {k}}}}}, "));
    let lookup = "{op: lookup, dataset: v1, on: {left: k, right: k}, asOf: {left: ts, right: ts}, prefix: r}";
    let finals = format!("main: {{from: v1, emit: final}}, joined: {{from: u, emit: final, pipe: {lookup}}}");
    let views = String::from_iter(filtered) + &finals;
    let fixture = document(&format!("{{datasets: {{t: {stream}, u: {stream}}}, views: {{{views}}}}}"));
    let subscriptions = ["main", "joined"].map(|view| fixture.engine.subscribe(view).unwrap());
    let sent = || {
        subscriptions.each_ref().map(|events| events.try_iter().map(|it| it.changes().len()).sum::<usize>())
    };
    let write = |dataset, k: i64, second| {
        fixture.engine.commit(Transaction::new().insert(dataset, json!({"k": k, "ts": at(second)}))).unwrap();
    };
    write("t", 1, 10);
    write("u", 1, 10);
    write("u", 1, 30);
    assert_eq!(sent(), [0, 0]);
    write("t", 2, 20);
    assert_eq!(sent(), [1, 1]);
}

#[test]
fn a_view_that_comes_to_share_a_part_over_a_stream_has_its_errors() {
    let datasets = "datasets: {s: {columns: {x: int}, closed: true, keepRows: false}, t: {key: id, columns: {id: int, x: int}, closed: true}}";
    let stages =
        "{op: union, dataset: t}, {op: compute, as: y, expr: 1 / x}, {op: aggregate, aggs: {fn: count}}";
    let view = format!("{{from: s, pipe: [{stages}]}}");
    let fixture = document(&format!("{{{datasets}, views: {{first: {view}}}}}"));
    fixture.insert(r#"{"id": 1, "x": 0}"#).install(&view).unwrap();
    assert_eq!(fixture.errors().count(), 1);
    assert_eq!(fixture.update(r#"{"id": 1, "x": 1}"#).rows(), "1");
}

#[test]
fn an_error_shows_a_new_column_whose_row_could_not_have_been_fetched() {
    let datasets = "datasets: {t: {key: id, columns: {id: int, x: int}}, u: {key: id, columns: {id: int}}}";
    for link in ["{op: union, dataset: u}", "{op: lookup, dataset: u, on: {left: id, right: id}}"] {
        let stages =
            format!("{link}, {{op: compute, as: y, expr: '1 / coalesce(x, 0)'}}, {{op: project, select: y}}");
        let fixture = document(&format!("{{{datasets}, from: t, pipe: [{stages}]}}"));
        fixture.insert_into("u", r#"{"id": 1, "name": "ann"}"#).insert(r#"{"id": 1, "x": 0}"#);
        let errors = fixture.errors();
        let row = errors.first().last().unwrap().row.as_ref().unwrap();
        assert_eq!(row.get("name"), Some("ann".into()), "{link}");
    }
}

#[test]
fn a_semi_join_keeps_only_the_keys_of_its_right_side() {
    let buyers = "{op: join, dataset: orders, mode: semi, on: {left: id, right: customer}}";
    let [plain, rewritten] =
        [Engine::builder().without_rewrite("aggregate_early"), Engine::builder()].map(|builder| {
            let fixture = built(builder, &format!("{SHOP}from: customers\npipe: [{buyers}]"));
            fixture.fill_in("customers", 10, |id| json!({"id": id}));
            fixture.fill_in("orders", 5_000, |id| json!({"id": id, "customer": id % 5}));
            let stats = fixture.engine.stats().unwrap();
            let indexed: u64 = stats.indexes.iter().map(|index| index.bytes).sum();
            (fixture.rows(), indexed + fixture.stage(1).bytes)
        });
    assert_eq!(plain.0, rewritten.0);
    assert!(20 * rewritten.1 < plain.1, "{} and {}", rewritten.1, plain.1);
}

#[test]
fn a_join_on_an_aggregate_meets_only_the_rows_that_equal_it() {
    let sql =
        "select o.id from orders o join (select customer, max(total) as most from orders group by customer) m
               on o.customer = m.customer and o.total = m.most";
    let fixture = document(&format!("{SHOP}views: {{main: {{sql: {sql:?}}}}}"));
    fixture.fill_in("orders", 1_000, |id| json!({"id": id, "customer": 1, "total": id}));
    let work = || -> u64 {
        fixture.engine.stats().unwrap().views[0].stages.iter().map(|stage| stage.rows_out).sum()
    };
    let before = work();
    fixture.insert_into("orders", r#"{"id": 1000, "customer": 1, "total": 1000}"#);
    assert_eq!(fixture.rows(), "1000");
    assert!(work() - before < 20, "{}", work() - before);
}
