//! Mistakes are shown at their places, and what is too large or not supported is refused by name.

use tallyflow::Code;

use super::after;
use crate::support::{Fixture, refusal};

fn shop() -> Fixture {
    after("create table sales (id int primary key, region text, revenue int)")
}

#[test]
fn a_mistake_is_shown_at_its_place() {
    let fixture = shop();
    for (statement, place, message) in [
        ("select id,\n  revenu from sales", "revenu", "unknown column `revenu`; did you mean `revenue`?"),
        ("select 1 from sale", "sale", "unknown table `sale`; did you mean `sales`?"),
        ("select s.id from sales t", "s", "unknown table `s`"),
        ("select lenght(region) from sales", "lenght", "did you mean `length`?"),
        ("select rank(), 1 from sales", "rank", "needs `over (…)`"),
        ("select min(revenue), revenue + 1 from sales", "revenue", "`revenue` must be in the `group by`"),
        ("select id from sales where count(*) > 1", "count", "cannot stand in `where`"),
        (
            "select id from sales where region = 5",
            "5",
            "`region`, which is text, cannot be compared with int",
        ),
        ("select id from sales where id = 'x'", "'x'", "'x' cannot be read as int"),
        ("select sum(region) from sales", "sum", "`sum` cannot take `region`, which is text"),
        ("select id from sales order by 2", "2", "there is no column 2"),
        ("select id from sales where id = $1", "$1", "no value is given for the parameter `$1`"),
        ("select id from sales where", "", "but the statement ends"),
        ("update sales set regoin = 'a'", "regoin", "did you mean `region`?"),
        ("create view v as select nothing from sales", "nothing", "unknown column `nothing`"),
    ] {
        let error = fixture.refusal(statement);
        assert!(error.message().contains(message), "{statement}: {error}");
        assert_eq!(&statement[error.span().unwrap()], place, "{statement}: {error}");
        assert!(error.line_and_column().is_some(), "{statement}");
    }
}

#[test]
fn a_place_is_found_however_the_document_writes_the_query() {
    let datasets = "datasets: {t: {columns: {name: text}, closed: true}}\n";
    for view in [
        "sql: |\n  select name,\n    'é', nmae\n  from t\n",
        "sql: >-\n  select name,\n  nmae from t\n",
        "sql: 'select ''a'', nmae from t'",
        r#"sql: "select \"name\",\nnmae from t""#,
    ] {
        let document = format!("{datasets}{view}");
        assert_eq!(&document[refusal(&document).span().unwrap()], "nmae", "{view}");
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let fixture = shop();
    for (statement, name) in [
        ("select clock_timestamp()", "clock_timestamp"),
        ("select current_time", "current_time"),
        ("select * from sales for update", "for update"),
        ("select * from sales tablesample system (10)", "tablesample"),
        ("select * into copy from sales", "select into"),
        ("select id::uuid from sales", "uuid"),
        ("select region collate \"de_DE\" from sales", "COLLATE"),
        ("select lag(id, id) over () from sales", "an offset that is not a constant"),
        ("select corr(id, revenue) from sales", "corr"),
        ("select 1 from other.sales", "schema"),
        ("select 1; select 2", "second statement"),
        ("with gone as (delete from sales returning *) select 1", "a statement that writes"),
        ("with sales as (select 1 as id) delete from sales", "has the name of the table that is written"),
        ("explain analyze select 1", "explain analyze"),
        ("begin", "begin"),
        ("alter table sales add column x int", "alter table"),
        ("create table t (x int default 5)", "default 5"),
        ("create table t (x int unique)", "unique"),
        ("create table t (x int references sales)", "references"),
        ("create table t (x int, check (x > 0))", "check"),
        ("create table t (x int) partition by range (x)", "partition by"),
        ("create table t (x serial)", "serial"),
        ("create table t as select 1", "create table … as"),
        ("create unique index on sales (region)", "unique"),
        ("with recursive r (n) as (select 1 union select max(n) from r) select * from r", "an aggregate"),
        (
            "with recursive r (n) as (select 1 union select r.n from r, r s) select * from r",
            "reading it twice",
        ),
    ] {
        let error = fixture.refusal(statement);
        assert!(error.message().contains(name), "{statement}: {error}");
    }
    assert_eq!(fixture.engine.list().unwrap().datasets.len(), 1);
}

/// Some text around a middle, so many times over.
fn nested(before: &str, middle: &str, after: &str, times: usize) -> String {
    format!("{}{middle}{}", before.repeat(times), after.repeat(times))
}

#[test]
fn deep_and_long_queries_work_up_to_a_limit_and_are_refused_past_it() {
    let fixture = shop();
    fixture.run("insert into sales values (1, 'a', 1)");
    let chain = |links: usize| {
        let link = |at: usize| format!(", t{} as (select a.id from sales a join t{at} b using (id))", at + 1);
        format!(
            "with t0 as (select id from sales){} select id from t{links}",
            String::from_iter((0..links).map(link))
        )
    };
    let forms: [(&dyn Fn(usize) -> String, usize); 9] = [
        (&|times| format!("select {}", nested("(", "1", ")", times)), 100),
        (&|times| format!("select {}", nested("(select ", "id", " from sales)", times)), 50),
        (&|times| nested("select * from (", "select 1", ") t", times), 100),
        (&|times| format!("select 1 from {}", nested("(", "sales a cross join sales b", ")", times)), 60),
        (
            &|times| {
                format!(
                    "select 1 from sales o where {}",
                    nested("exists (select from sales where id <= o.id and ", "true", ")", times)
                )
            },
            40,
        ),
        (&|times| format!("select id{} from sales", " * 1".repeat(times)), 4_000),
        (&|times| format!("select 1{}", " union select 1".repeat(times)), 300),
        (&chain, 100),
        (
            &|times| {
                format!(
                    "select 1 from sales where {}",
                    nested("id not in (select id + 5 from sales where ", "true", ")", times)
                )
            },
            5,
        ),
    ];
    for (query, times) in forms {
        assert_eq!(fixture.select(&query(times)), "1", "{:.200}", query(2));
        assert_eq!(fixture.refusal(&query(times * 10)).code(), Code::Limit, "{:.200}", query(2));
    }
}

#[test]
fn a_syntax_error_deep_down_is_found_without_trying_every_reading() {
    let fixture = shop();
    for (before, after) in [
        ("case when ", " then 1 end"),
        ("not (", ")"),
        ("cast(", " as int)"),
        ("exists (select ", ")"),
        ("array[", "]"),
    ] {
        assert_eq!(
            fixture.refusal(&format!("select {}", nested(before, "1 +* ,", after, 60))).code(),
            Code::Syntax
        );
    }
    assert_eq!(
        fixture.refusal(&format!("select 1 from {}", nested("(", "select 1 +* ,", ") t", 60))).code(),
        Code::Syntax
    );
}

#[test]
fn a_query_that_doubles_at_each_step_is_refused() {
    let link = |at: usize| format!(", t{} as (select a.x from t{at} a, t{at} b)", at + 1);
    let query =
        format!("with t0 as (select 1 as x){} select * from t40", String::from_iter((0..40).map(link)));
    assert_eq!(shop().refusal(&query).code(), Code::Limit);
    let sets = format!("select 1 from sales group by cube ({})", ["id"; 20].join(", "));
    assert_eq!(shop().refusal(&sets).code(), Code::Limit);
}
