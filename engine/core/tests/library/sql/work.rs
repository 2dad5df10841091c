//! What is cheap in a pipeline is cheap in SQL.

use serde_json::json;
use tallyflow::StageStats;

use super::after;
use crate::support::Fixture;

const ROWS: i64 = 5_000;

/// The view `main` over `t` and its children `u`, of which each row has four.
fn view_of(query: &str) -> Fixture {
    let fixture = after(
        "create table t (id int primary key, g int, x int);
         create table u (id int primary key, parent int, v int)",
    );
    fixture.fill(ROWS, |id| json!({"id": id, "g": id % 10, "x": id + 1}));
    fixture.fill_in("u", 4 * ROWS, |id| json!({"id": id, "parent": id / 4, "v": id % 7}));
    fixture.run(&format!("create view main as {query}"));
    fixture
}

fn work(stage: &StageStats) -> u64 {
    stage.rows_out + stage.cells_evaluated + stage.rows_touched + stage.accumulator_updates
}

#[test]
fn a_change_costs_a_few_rows_where_it_reaches_all_or_could() {
    for query in [
        "select id, x * 1.0 / nullif(sum(x) over (), 0) as part from t",
        "select id, round(100.0 * x / sum(x) over (), 2) as percent, count(*) over () from t",
        "select id, x / (select avg(x) from t) as part from t",
        "select id, rank() over (order by x desc) as place, sum(x) over (order by id) as so_far from t order by place",
        "select id, percent_rank() over (order by x) from t",
        "select * from (select *, row_number() over (partition by g order by x desc) as n from t) r where n <= 3",
        "select id from t where x > (select avg(x) from t)",
        "select id from t where x not in (select v + 10000 from u) and exists (select from u where parent = t.id and v > g)",
        "select t.id, best.v from t, lateral (select v from u where parent = t.id order by v desc limit 1) best",
    ] {
        let fixture = view_of(query);
        let _page = fixture.main().limit(10).subscribe().unwrap();
        let cost = fixture.growth(work, |fixture| {
            fixture.run("update t set x = 9000 where id = 0; insert into u values (-1, 0, 5)")
        });
        assert!((1..200).contains(&cost), "{query}: {cost}");
    }
}

#[test]
fn a_correlated_aggregate_under_a_page_keeps_only_the_groups_of_that() {
    let fixture =
        view_of("select id, (select sum(v) from u where parent = t.id) from t order by x desc limit 3");
    assert_eq!(fixture.rows(), "4999 15; 4998 6; 4997 18");
    let stages = &fixture.main().stats().unwrap().stages;
    let lazy = stages.iter().find(|stage| stage.regime.as_deref() == Some("lazy")).unwrap();
    assert_eq!(lazy.groups, 3);
    assert_eq!(fixture.run("update t set x = 9000 where id = 0").rows(), "0 6; 4999 15; 4998 6");
}

#[test]
fn sql_shares_the_parts_of_a_pipeline_that_does_the_same() {
    let fixture = view_of("select t.id, v from t join u on parent = t.id");
    fixture
        .install("views: {piped: {from: u, pipe: [{op: join, dataset: t, on: [{left: parent, right: id}]}]}}")
        .unwrap();
    let indexes = fixture.engine.stats().unwrap().indexes;
    assert_eq!(Vec::from_iter(indexes.iter().map(|index| index.views.join(" "))), ["main piped"]);
}

#[test]
fn no_table_is_crossed_where_a_condition_could_join_it() {
    for from in [
        "t a, t b, u where u.parent = a.id and u.v = b.id",
        "t a cross join t b left join u on u.id = a.id where b.id = u.v",
        "t a, t b where (a.id = b.x and a.g = 1) or (a.id = b.x and b.g = 2)",
        "t a join t b on a.x is not distinct from b.id",
        "t a where exists (select from t b, u where u.id = a.id and b.id = u.parent)",
    ] {
        let fixture = view_of(&format!("select count(*) from {from}"));
        let done: u64 = fixture.main().stats().unwrap().stages.iter().map(work).sum();
        assert!(done < 40 * ROWS as u64, "{from}: {done}");
    }
}

#[test]
fn a_key_or_a_live_view_is_read_where_it_is() {
    let fixture = view_of("select g, count(*) as n, max(x) as most from t group by g order by most desc");
    fixture.run(
        "create table pairs (a int, b text, c int, primary key (a, b)); insert into pairs values (1, 'x', 7)",
    );
    for (query, plan, rows) in [
        ("select x + 1 from t where id = 7 and g > 1", "finds a row of `t` by its key", "9"),
        ("select c from pairs where b = 'x' and a = '1'", "finds a row of `pairs` by its key", "7"),
        ("select c from pairs where b = 'x' and a = 1.5", "finds a row of `pairs` by its key", ""),
        ("select n from main where g = 3", "finds rows of view `main` by an index", "500"),
        (
            "select g from main where n = 500 and most < 4995 order by g desc limit 2",
            "finds rows of view `main` by an index",
            "3; 2",
        ),
        (
            "select g from main where n = 500 and most < 4995 limit 2",
            "finds rows of view `main` by an index",
            "3; 2",
        ),
        ("select g, most - 1 from main limit 2 offset 1", "reads view `main`", "8 4998; 7 4997"),
        ("select g from main order by most desc limit 1", "reads view `main`", "9"),
    ] {
        assert_eq!(
            (&*fixture.select(&format!("explain {query}")), &*fixture.select(query)),
            (plan, rows),
            "{query}"
        );
    }
    assert!(fixture.select("explain select sum(x) from t where id in (1, 2)").contains("`t`, found by id"));
}
