//! Memory follows the live rows and views. An inline engine allocates only on this thread, where it is counted.

use serde_json::json;
use tallyflow::{Engine, Inline, Pipeline, Transaction};

const DOCUMENT: &str = "
datasets: {t: {key: id, columns: {id: int, x: int}, closed: true}}
views:
  groups: {from: t, pipe: [{op: aggregate, keys: id, aggs: [{fn: sum, field: x}, {fn: max, field: x}]}]}
  top: {from: groups, pipe: [{op: sort, by: sum}, {op: limit, n: 5}]}
  ranked: {from: t, pipe: [{op: window, fn: lag, field: x, as: y, orderBy: id}, {op: topPerGroup, n: 1, partitionBy: x, by: id}]}
  plain: {from: t, pipe: [{op: filter, where: x >= 0}]}
  sheet: {from: t, pipe: [{op: sheet, formulas: [{as: total, reduce: sum(x)}, {as: share, expr: x / total}]}]}
";

/// How many more bytes are held after `work` than before.
fn growth(work: impl FnOnce()) -> i64 {
    allocation_counter::measure(work).bytes_current
}

fn engine() -> Engine<Inline> {
    let engine = Engine::builder().cached_groups(100).build_inline().unwrap();
    engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
    engine
}

fn change(engine: &Engine<Inline>, inserts: std::ops::Range<i64>, deletes: std::ops::Range<i64>) {
    let transaction = inserts
        .fold(Transaction::new(), |transaction, id| transaction.insert("t", json!({"id": id, "x": id + 1})));
    engine.commit(deletes.fold(transaction, |transaction, id| transaction.delete("t", id))).unwrap();
}

#[test]
fn versions_with_no_data_take_no_memory() {
    let engine = engine();
    let idle = || (0..500).for_each(|round| change(&engine, 0..0, 0..round % 2));
    idle();
    assert!(growth(idle) < 1_000);
}

#[test]
fn memory_comes_back_when_everything_is_deleted() {
    let engine = engine();
    let held = growth(|| change(&engine, 0..20_000, 0..0));
    let freed =
        -growth(|| (0..20).for_each(|batch| change(&engine, 0..0, batch * 1_000..(batch + 1) * 1_000)));
    assert!(held - freed < held / 20, "{held} bytes were held, and {freed} freed");
}

#[test]
fn memory_is_level_while_rows_pass_through() {
    let engine = engine();
    let page = engine.view("sheet").unwrap().offset(3).limit(3).buffer(4).subscribe().unwrap();
    let slide = |from: i64| {
        (from..from + 150).for_each(|at| change(&engine, at * 20..at * 20 + 20, at * 20 - 400..at * 20 - 380))
    };
    let warm = growth(|| slide(0));
    let later = growth(|| (1..4).for_each(|round| slide(round * 150)));
    assert!(later < warm / 4, "{warm} bytes at first, and {later} more later");
    assert_eq!(page.try_iter().count(), 5);
}

#[test]
fn views_and_subscribers_that_come_and_go_leave_nothing_behind() {
    let engine = engine();
    change(&engine, 0..50, 0..0);
    let [visitor, replacement] = ["share", "x"].map(|key| {
        let stages = format!("{{op: sort, by: {key}}}, {{op: limit, n: 3}}");
        Pipeline::from_yaml(&format!("views: {{visitor: {{from: sheet, pipe: [{stages}]}}}}")).unwrap()
    });
    let churn = || {
        for offset in 0..100 {
            engine.install(&visitor).unwrap();
            engine.install(&replacement).unwrap();
            drop([
                engine.subscribe("visitor").unwrap(),
                engine.view("plain").unwrap().offset(offset).subscribe().unwrap(),
            ]);
            engine.drop_view("visitor").unwrap();
        }
    };
    churn();
    assert!(growth(churn) < 2_000);
}

#[test]
fn a_dropped_view_frees_its_state_and_the_indexes_that_only_it_used() {
    let engine = engine();
    change(&engine, 0..5_000, 0..0);
    let join = |view: &str| {
        let document = format!(
            "views: {{{view}: {{from: t, pipe: {{op: join, dataset: groups, on: {{left: x, right: sum}}, prefix: g_}}}}}}"
        );
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
    };
    let drop_view = |view| engine.drop_view(view).unwrap();
    join("warm");
    drop_view("warm");
    let [first, second] = ["first", "second"].map(|view| growth(|| join(view)));
    assert!(second < first / 2, "the first took {first} bytes, and the second {second}");
    let [early, late] = ["first", "second"].map(|view| -growth(|| drop_view(view)));
    assert!(
        early < late / 2 && first + second - early - late < 2_000,
        "{first} + {second} - {early} - {late}"
    );
}

#[test]
fn keyed_subscribers_and_reads_of_a_lazy_view_leave_nothing_behind() {
    let engine = engine();
    change(&engine, 0..2_000, 0..0);
    let lazy = "views: {lazy: {from: t, pipe: {op: aggregate, keys: x, aggs: {fn: max, field: id}, regime: lazy, maxGroups: 10}}}";
    engine.install(&Pipeline::from_yaml(lazy).unwrap()).unwrap();
    let visit = |keys: std::ops::Range<i64>| {
        for query in keys.map(|x| engine.view("lazy").unwrap().matching("x", x)) {
            drop((query.subscribe().unwrap(), query.snapshot().unwrap()));
        }
    };
    visit(0..500);
    assert!(growth(|| visit(500..2_000)) < 4_000);
}

#[test]
fn a_whole_read_of_a_lazy_view_takes_no_copy_of_its_rows() {
    let engine = Engine::builder().build_inline().unwrap();
    let lazy = "{from: t, pipe: {op: aggregate, keys: x, aggs: {fn: count}, regime: lazy}}";
    engine.install(&Pipeline::from_yaml(lazy).unwrap()).unwrap();
    engine
        .commit((0..40_000).fold(Transaction::new(), |all, at| all.insert("t", json!({"x": at % 200}))))
        .unwrap();
    let peak = allocation_counter::measure(|| {
        assert_eq!(engine.view("main").unwrap().snapshot().unwrap().rows.len(), 200)
    });
    assert!(peak.bytes_max < 40_000 * 16, "{}", peak.bytes_max);
}

#[test]
fn rows_that_expire_at_once_take_little_memory_to_delete() {
    let engine = Engine::builder().build_inline().unwrap();
    let document = "{datasets: {t: {columns: {ts: {type: timestamp, unit: s}}, expire: {field: ts, after: 1d}}}, from: t, pipe: {op: aggregate, aggs: {fn: count}}}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    let events = engine.subscribe("main").unwrap();
    let insert = |times: std::ops::Range<i64>| {
        engine
            .commit(times.fold(Transaction::new(), |all, ts| all.insert("t", json!({"ts": ts / 4}))))
            .unwrap();
    };
    let held = growth(|| insert(0..200_000));
    let burst = allocation_counter::measure(|| insert(4_000_000..4_000_001));
    // One edit for each row would alone be 13 MB.
    assert!(
        burst.bytes_max < 4_000_000 && held + burst.bytes_current < held / 20,
        "{held}, and then {burst:?}"
    );
    assert_eq!(events.try_iter().count(), 3);
}

#[test]
fn looking_up_one_name_allocates_the_same_beside_many_views() {
    let engine = engine();
    change(&engine, 0..3, 0..0);
    let look_up = || {
        assert_eq!(engine.dataset_info("t").unwrap().unwrap().rows, 3);
        assert_eq!(engine.view_info("top").unwrap().unwrap().inputs, ["groups"]);
        assert!(engine.dataset_info("top").unwrap().is_none());
        assert!(engine.view_info("t").unwrap().is_none());
        assert!(engine.view_info("missing").unwrap().is_none());
    };
    let beside_few = allocation_counter::measure(look_up).bytes_total;
    for number in 0..100 {
        let document = format!("views: {{extra{number}: {{from: t}}}}");
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
    }
    assert_eq!(allocation_counter::measure(look_up).bytes_total, beside_few);
}

#[test]
fn flatten_does_not_copy_its_list_into_each_row() {
    let peak = |later: &str, elements: i64| {
        let engine = Engine::builder().build_inline().unwrap();
        let total = "{op: aggregate, aggs: {fn: sum, field: item}}";
        let view = format!("{{from: bag, pipe: [{{op: flatten, field: items, as: item}}, {later}{total}]}}");
        engine.install(&Pipeline::from_yaml(&view).unwrap()).unwrap();
        let transaction = Transaction::new().insert("bag", json!({"items": Vec::from_iter(0..elements)}));
        allocation_counter::measure(|| _ = engine.commit(transaction).unwrap()).bytes_max
    };
    let could_fail_after_state = "{op: skip, n: 1}, {op: compute, as: double, expr: item * 2}, ";
    let always_fails = "{op: compute, as: never, expr: item / 0}, ";
    for later in ["", could_fail_after_state, always_fails] {
        let [few, many] = [1_000, 10_000].map(|elements| peak(later, elements));
        assert!(many < 25 * few, "{later}: {few} and {many}");
    }
}

#[test]
fn a_long_plan_takes_a_few_bytes_for_each_column_of_each_stage() {
    let stages = (0..300).map(|at| format!("{{op: compute, as: c{at}, expr: x + {at}}}"));
    let view = format!("{{from: bag, pipe: [{}]}}", Vec::from_iter(stages).join(", "));
    let pipeline = Pipeline::from_yaml(&view).unwrap();
    let engine = Engine::builder().build_inline().unwrap();
    let held = growth(|| engine.install(&pipeline).unwrap());
    let columns_of_all_stages = 300 * 150;
    assert!(held < 120 * columns_of_all_stages, "{held}");
}

#[test]
fn a_view_that_has_shared_a_part_or_been_replaced_costs_no_more_afterwards() {
    let engine = Engine::builder().build_inline().unwrap();
    let install = |name: &str, limit: usize| {
        let stages = format!("{{op: aggregate, keys: g, aggs: {{fn: count}}}}, {{op: limit, n: {limit}}}");
        let view = format!("views: {{{name}: {{from: bag, pipe: [{stages}]}}}}");
        engine.install(&Pipeline::from_yaml(&view).unwrap()).unwrap();
    };
    let allocations = || {
        let write =
            || (0..100).for_each(|_| _ = engine.commit(Transaction::new().insert("bag", json!({"g": 1}))));
        write();
        allocation_counter::measure(write).count_total
    };
    install("main", 1);
    let alone = allocations();
    install("visitor", 2);
    engine.drop_view("visitor").unwrap();
    let after_sharing = allocations();
    install("main", 3);
    let after_replacing = allocations();
    assert!(after_sharing.max(after_replacing) < alone + 50, "{alone}, {after_sharing}, {after_replacing}");
}
