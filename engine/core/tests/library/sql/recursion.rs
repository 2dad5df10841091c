//! What a recursion costs, and its limits.

use serde_json::json;
use tallyflow::{Code, Engine, Limits};

use super::after;
use crate::support::Fixture;

const EDGES: &str = "create table t (id int primary key, parent int)";
const CLOSURE: &str = "create view main as
    with recursive above (id, ancestor) as (
        select id, parent from t
        union
        select above.id, t.parent from above join t on t.id = above.ancestor
    )
    select count(*) from above";

/// A tree in which each node has four children.
fn tree(nodes: i64) -> Fixture {
    let fixture = after(EDGES);
    fixture.run(CLOSURE).fill(nodes, |at| json!({"id": at + 1, "parent": at / 4}));
    fixture
}

#[test]
fn removing_an_edge_near_a_leaf_costs_only_the_paths_through_it() {
    let fixture = tree(1_364);
    assert_eq!(fixture.rows(), "6372");
    let whole = fixture.main().stats().unwrap().stages.iter().map(|stage| stage.rows_touched).sum::<u64>();
    let one = fixture.growth(|stage| stage.rows_touched, |fixture| fixture.delete([100]));
    assert_eq!(fixture.rows(), "6352");
    assert!(one > 0 && 100 * one < whole, "{one} of {whole}");
}

#[test]
fn its_state_goes_with_its_rows() {
    let fixture = tree(1_364);
    let bytes = || fixture.engine.counters().unwrap().views[0].bytes;
    let full = bytes();
    fixture.delete(1..=1_364);
    // Its arrangements are merged a little at each change.
    for _ in 0..100 {
        fixture.insert(r#"{"id": 1, "parent": 0}"#).delete([1]);
    }
    let left = bytes();
    assert!(left < full / 50, "{left} of {full}");
}

fn limited(change: impl FnOnce(&mut Limits)) -> Fixture {
    let mut limits = Limits::default();
    change(&mut limits);
    let fixture = Fixture { engine: Engine::builder().limits(limits).build_inline().unwrap() };
    fixture.run(EDGES).run("insert into t values (1, 0), (2, 1)");
    fixture
}

#[test]
fn one_that_does_not_end_fails_its_view_until_the_cycle_goes() {
    let fixture = limited(|limits| limits.recursion_depth = 50);
    fixture.run(
        "create view main as
         with recursive up (id, hops) as (values (2, 0) union all select parent, hops + 1 from up join t using (id))
         select * from up order by hops",
    );
    assert_eq!(fixture.rows(), "2 0; 1 1; 0 2");
    fixture.run("insert into t values (0, 2)");
    assert!(fixture.errors().first()[0].message.contains("the limit `recursion_depth`, which is 50"));
    assert_eq!(fixture.run("update t set parent = 9 where id = 0").rows(), "2 0; 1 1; 0 2; 9 3");
}

#[test]
fn one_that_doubles_meets_the_limit_on_rows_or_on_memory() {
    let doubling = "with recursive r (n) as (select 1 union all select n from r, t) select count(*) from r";
    assert_eq!(limited(|limits| limits.stage_rows = 10_000).refusal(doubling).code(), Code::Limit);

    let branching =
        "with recursive r (n) as (select 1 union select 2 * n + id - 1 from r, t) select count(*) from r";
    let fixture = limited(|limits| limits.memory_bytes = 4 << 20);
    assert_eq!(fixture.refusal(branching).code(), Code::MemoryLimit);
    assert_eq!(fixture.select("select count(*) from t"), "2");
}

#[test]
fn an_error_in_a_round_heals() {
    let fixture = limited(|_| {});
    fixture.run(
        "create view main as
         with recursive up (id, part) as (values (2, 0) union select parent, 6 / parent from up join t using (id))
         select * from up order by id",
    );
    assert_eq!(fixture.rows(), "error division_by_zero");
    assert_eq!(fixture.run("update t set parent = 3 where id = 1").rows(), "1 6; 2 0; 3 2");
}
