//! Whole queries: `select`, set operations, order and limits.

use super::generator::Generator;
use super::scope::{Column, Kind, Scope};
use super::windows::Windows;
use crate::answers::listed;

const SET_OPERATIONS: &[&str] =
    &["union", "union", "union all", "union all", "intersect", "intersect all", "except", "except all"];

pub struct Query {
    pub sql: String,
    /// The columns whose values come in an order that the query decides.
    pub ordered_columns: Vec<usize>,
}

/// A `select` that has no order yet.
struct Select {
    /// Everything after `select` and any `distinct`.
    rest: String,
    /// What its `order by` may use.
    scope: Scope,
}

impl Generator {
    pub fn outermost_query(&mut self) -> Query {
        let mut kinds = self.kinds(4);
        if self.chance(30) {
            kinds.push(Kind::Opaque);
        }
        self.query(&kinds, &[])
    }

    /// A query whose columns are `c1`, `c2` and so on. Only the last may be opaque.
    pub fn query(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        if !self.spend(14) {
            return self.ordered_query(kinds, outer);
        }
        let (clause, relation) = self.with_clause(outer);
        self.with_queries.push(relation);
        let mut query = self.ordered_query(kinds, outer);
        self.with_queries.pop();
        query.sql.insert_str(0, &clause);
        query
    }

    fn ordered_query(&mut self, kinds: &[Kind], outer: &[Column]) -> Query {
        let is_comparable = !kinds.contains(&Kind::Opaque);
        let mut columns = Vec::from_iter(0..kinds.len() - usize::from(!is_comparable));
        self.rng.shuffle(&mut columns);
        let mut keys = Vec::new();
        for column in &columns {
            keys.push(format!("{}{}{}", self.pick(&["c", ""]), column + 1, self.direction()));
        }
        let some = self.rng.usize(1..=columns.len());

        let (body, limit) = match self.rng.u8(..20) {
            0 | 1 if is_comparable => {
                let on = listed(columns[..some.min(2)].iter().map(|column| format!("c{}", column + 1)));
                (format!("select distinct on ({on}) {}", self.select(kinds, outer).rest), String::new())
            }
            2 | 3 if is_comparable => (self.body(kinds, outer), self.limit()),
            // It sorts first by something that it does not show.
            4 | 5 => {
                let select = self.select(kinds, outer);
                keys.insert(0, self.hidden_key(&select.scope));
                (format!("select {}", select.rest), if is_comparable { self.limit() } else { String::new() })
            }
            // It leaves ties, so only the order of its keys is decided.
            6 | 7 => {
                columns.truncate(some);
                keys.truncate(some);
                let limit = self.pick(&["", " fetch first 2 rows with ties", " fetch first row with ties"]);
                (self.body(kinds, outer), limit.into())
            }
            8 => (self.body(kinds, outer), String::new()),
            _ => return Query { sql: self.body(kinds, outer), ordered_columns: Vec::new() },
        };
        Query { sql: format!("{body} order by {}{limit}", listed(keys)), ordered_columns: columns }
    }

    fn hidden_key(&mut self, scope: &Scope) -> String {
        format!("{}{}", self.pick(&scope.columns).sql, self.direction())
    }

    fn limit(&mut self) -> String {
        let (count, offset) = (self.rng.u8(1..6), self.rng.u8(..3));
        match self.rng.u8(..20) {
            0 => " limit 0".into(),
            1 | 2 => format!(" offset {offset}"),
            3..6 => format!(" offset {offset} rows fetch next {count} rows only"),
            6..10 => format!(" limit {count} offset {offset}"),
            _ => format!(" limit {count}"),
        }
    }

    /// A `select` or a set operation, to which an `order by` can be added.
    pub fn body(&mut self, kinds: &[Kind], outer: &[Column]) -> String {
        let is_comparable = !kinds.contains(&Kind::Opaque);
        if is_comparable && self.spend(14) {
            let left = self.operand(kinds, outer);
            return format!("{left} {} {}", self.pick(SET_OPERATIONS), self.operand(kinds, outer));
        }
        let distinct = if is_comparable && self.chance(12) { "distinct " } else { "" };
        format!("select {distinct}{}", self.select(kinds, outer).rest)
    }

    fn operand(&mut self, kinds: &[Kind], outer: &[Column]) -> String {
        if self.chance(30) { format!("({})", self.query(kinds, outer).sql) } else { self.body(kinds, outer) }
    }

    fn select(&mut self, kinds: &[Kind], outer: &[Column]) -> Select {
        let (mut clauses, rows) = self.filtered_rows(outer);
        let mut scope = rows.clone();
        if self.chance(30) {
            let (grouping, groups) = self.grouping(&rows);
            scope = groups;
            clauses += &grouping;
            if self.chance(30) {
                clauses += &format!(" having {}", self.condition(&scope, 1));
            }
        }

        let has_windows = self.chance(25);
        let mut windows = Windows::default();
        let mut items = Vec::new();
        for (number, &kind) in (1..).zip(kinds) {
            let value = if has_windows && self.chance(60) {
                self.window_item(kind, &scope, &mut windows)
            } else if scope.is_grouped && self.chance(if kind == Kind::Opaque { 90 } else { 40 }) {
                self.aggregate(kind, &rows)
            } else if kind != Kind::Opaque && self.chance(35) {
                self.anchored(kind, &scope)
            } else {
                self.expression(kind, &scope, 2)
            };
            items.push(format!("{value} as c{number}"));
        }
        if !windows.named.is_empty() {
            clauses += &format!(" window {}", listed(windows.named));
        }
        Select { rest: format!("{} {clauses}", listed(items)), scope }
    }

    /// A window function, alone or inside an expression.
    fn window_item(&mut self, kind: Kind, scope: &Scope, windows: &mut Windows) -> String {
        let function = self.window_function(kind, scope, windows);
        match kind {
            Kind::Opaque => function,
            Kind::Int | Kind::Decimal if self.chance(15) => {
                format!("({} - {function})", self.leaf(kind, scope))
            }
            _ if self.chance(10) => format!("coalesce({function}, {})", self.leaf(kind, scope)),
            _ => function,
        }
    }
}
