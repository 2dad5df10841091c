//! Subscriptions to queries that have no names.

use serde_json::json;
use tallyflow::{Change, Code, Subscription, Value};

use super::{after, shown};
use crate::support::Fixture;

fn orders() -> Fixture {
    let fixture = after("create table t (id int primary key, customer int, day date, total int)");
    fixture.fill(1_000, |id| json!({"id": id, "customer": id % 100, "day": "2026-03-01", "total": id}));
    fixture
}

/// The rows that the waiting events add or change.
fn news(subscription: &Subscription) -> String {
    let events = Vec::from_iter(subscription.try_iter());
    let changes = events.iter().flat_map(|event| event.changes());
    shown(changes.filter(|change| !matches!(change, Change::Remove { .. })).map(Change::row))
}

impl Fixture {
    fn watch(&self, query: &str, params: &[Value]) -> Subscription {
        self.engine.watch(query, params).unwrap()
    }

    fn dataflows(&self) -> usize {
        self.engine.stats().unwrap().views.len()
    }
}

#[test]
fn queries_that_differ_only_in_the_values_of_equalities_share_a_dataflow() {
    let fixture = orders();
    let query = "select count(*), max(total) from t where customer = $1 and day = $2 and total > 5";
    let seven = fixture.watch(query, &[7.into(), "2026-03-01".into()]);
    let eight = fixture.watch(
        "SELECT count(*), max(total) FROM t WHERE customer = '8' AND day = '2026-03-01' and total > 5;",
        &[],
    );
    let nobody = fixture.watch(query, &[(-1).into(), "2026-03-01".into()]);
    assert_eq!([&seven, &eight, &nobody].map(news), ["10 907", "10 908", "0 null"]);
    assert_eq!(fixture.dataflows(), 1);

    fixture.run("update t set customer = 8 where id = 907");
    assert_eq!([&seven, &eight, &nobody].map(news), ["9 807", "11 908", ""]);
    let other = fixture.watch(&query.replace("> 5", "> 500"), &[7.into(), "2026-03-01".into()]);
    assert_eq!((news(&other), fixture.dataflows()), ("4 807".into(), 2));
    assert!(fixture.engine.list().unwrap().views.is_empty());
}

#[test]
fn each_subscriber_has_its_own_order_limit_and_key() {
    let fixture = orders();
    let query = "select id, total from t where customer = $1 order by total desc limit 2";
    let [one, two] = [1, 2].map(|customer| fixture.watch(query, &[customer.into()]));
    let snapshot = one.try_recv().unwrap();
    assert_eq!((snapshot.columns().unwrap().len(), snapshot.key().unwrap()), (2, &["id".to_string()][..]));
    assert_eq!(
        [shown(snapshot.changes().iter().map(Change::row)), news(&two)],
        ["901 901; 801 801", "902 902; 802 802"]
    );
    fixture.run("delete from t where id = 901");
    assert_eq!([&one, &two].map(news), ["701 701", ""]);
}

#[test]
fn only_the_watched_values_are_computed_and_all_goes_with_the_last_subscriber() {
    let fixture = orders();
    let before = fixture.engine.counters().unwrap().bytes;
    let query = "select count(distinct total) from t where customer = $1";
    let [one, again, two] = [1, 1, 2].map(|customer| fixture.watch(query, &[customer.into()]));
    let folded = |customer: i64| {
        let statement = format!("update t set total = total + 1 where id = {customer}");
        fixture.growth(|stage| stage.accumulator_updates, |fixture| fixture.run(&statement))
    };
    assert_eq!([1, 2, 3].map(|customer| folded(customer) > 0), [true, true, false]);
    drop((one, two));
    assert_eq!([1, 2].map(|customer| folded(customer) > 0), [true, false]);
    assert_eq!(fixture.refusal("drop table t").code(), Code::InUse);
    drop(again);
    assert_eq!((fixture.dataflows(), fixture.engine.counters().unwrap().bytes), (0, before));
}

#[test]
fn a_recursion_is_shared_by_its_starting_points() {
    let fixture =
        after("create table t (id int primary key, parent int); insert into t values (3, 2), (2, 1), (5, 4)");
    let query = "with recursive up as (select parent from t where id = $1 union select t.parent from t, up where id = up.parent)
                 select * from up order by 1";
    let [three, five] = [3, 5].map(|id| fixture.watch(query, &[id.into()]));
    assert_eq!(([&three, &five].map(news), fixture.dataflows()), (["1; 2".into(), "4".into()], 1));
    fixture.run("insert into t values (4, 2)");
    assert_eq!([&three, &five].map(news), ["", "1; 2"]);
}

#[test]
fn a_mistake_is_refused_and_a_dropped_table_ends_the_subscription() {
    let fixture = orders();
    let refusal = |query| fixture.engine.watch(query, &[]).unwrap_err().code();
    assert_eq!(refusal("select * from t where customer = 'x'"), Code::WrongType);
    assert_eq!(refusal("delete from t"), Code::InvalidParameter);
    let all = fixture.watch("select count(*) from t", &[]);
    assert_eq!(news(&all), "1000");
    fixture.run("drop table t cascade");
    assert!(all.recv().is_none());
}
