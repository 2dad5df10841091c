//! `from` and `where`: tables, subqueries, `values` and joins.

use super::expressions::COMPARISONS;
use super::generator::Generator;
use super::scope::{Column, Kind, Relation, Scope};
use crate::answers::listed;

const JOINS: &[&str] = &["join", "inner join", "left join", "left outer join", "right join", "full join"];

impl Generator {
    /// A `from` clause and perhaps a `where`. In a subquery, that usually ties it to an outer row.
    pub fn filtered_rows(&mut self, outer: &[Column]) -> (String, Scope) {
        let (from, scope, mut conditions) = self.rows(outer);
        if self.chance(70) {
            let operator = if self.chance(65) { "=" } else { self.pick(COMPARISONS) };
            conditions.extend(self.link(&scope.columns, operator, outer));
        }
        if self.chance(if conditions.is_empty() { 55 } else { 30 }) {
            let condition = self.condition(&scope, 2);
            // A condition made at random often holds for no row.
            if self.chance(35) {
                conditions.push(format!("({condition} or {})", self.test_of_column(&scope, 0)));
            } else {
                conditions.push(condition);
            }
        }
        if conditions.is_empty() {
            return (format!("from {from}"), scope);
        }
        (format!("from {from} where {}", conditions.join(" and ")), scope)
    }

    /// What follows `from`, and any conditions that it needs in `where`.
    fn rows(&mut self, outer: &[Column]) -> (String, Scope, Vec<String>) {
        if self.spend(7) {
            let (from, scope) = self.join_by_names(outer);
            return (from, scope, Vec::new());
        }
        if self.spend(4) {
            return self.ranked_rows(outer);
        }
        let (mut from, mut scope) = self.source(outer);
        for _ in 0..2 {
            if self.spend(30) {
                (from, scope) = self.join(&from, &scope);
            }
        }
        if !self.spend(8) {
            return (from, scope, Vec::new());
        }
        let (other, right) = self.source(outer);
        let link = self.link(&scope.columns, "=", &right.columns);
        (format!("{from}, {other}"), scope.joined(&right), Vec::from_iter(link))
    }

    fn source(&mut self, outer: &[Column]) -> (String, Scope) {
        if self.spend(18) {
            return self.derived_table(outer);
        }
        if self.chance(5) {
            return self.values(outer);
        }
        let named = self.rng.choice(&self.with_queries).cloned();
        let relation = match named {
            Some(named) if self.chance(75) => named,
            _ => self.table(),
        };
        self.aliased(&relation, outer)
    }

    pub fn table(&mut self) -> Relation {
        self.rng.choice(&self.tables).unwrap().clone()
    }

    pub fn aliased(&mut self, relation: &Relation, outer: &[Column]) -> (String, Scope) {
        let alias = self.name("t");
        (format!("{} as {alias}", relation.name), relation.scope(&alias, outer))
    }

    fn derived_table(&mut self, outer: &[Column]) -> (String, Scope) {
        let kinds = [vec![Kind::Int], self.kinds(2)].concat();
        let query = self.query(&kinds, outer).sql;
        self.aliased(&Relation::of_query(&format!("({query})"), &kinds), outer)
    }

    fn values(&mut self, outer: &[Column]) -> (String, Scope) {
        let kinds = [Kind::Int, self.kind()];
        let mut rows = Vec::new();
        for _ in 0..self.rng.usize(1..=4) {
            rows.push(format!("({})", listed(kinds.map(|kind| self.literal(kind)))));
        }
        let (from, scope) =
            self.aliased(&Relation::of_query(&format!("(values {})", listed(rows)), &kinds), outer);
        (format!("{from} (c1, c2)"), scope)
    }

    /// The first few rows of each partition, by a filter on their rank.
    fn ranked_rows(&mut self, outer: &[Column]) -> (String, Scope, Vec<String>) {
        let (from, rows) = self.filtered_rows(outer);
        let kind = self.local_kind(&rows);
        let (first, second) = (self.anchored(Kind::Int, &rows), self.anchored(kind, &rows));
        let query = format!("(select {first} as c1, {second} as c2, {} as c3 {from})", self.rank(&rows));
        let (from, scope) = self.aliased(&Relation::of_query(&query, &[Kind::Int, kind, Kind::Int]), outer);
        let filter = format!("{} {}", scope.columns[2].sql, self.pick(&["= 1", "<= 2", "< 4"]));
        (from, scope, vec![filter])
    }

    fn join(&mut self, from: &str, left: &Scope) -> (String, Scope) {
        if self.chance(20) {
            let (other, right) = self.derived_table(&left.visible());
            let scope = left.joined(&right);
            let join = match self.rng.u8(..4) {
                0 => format!("cross join lateral {other}"),
                1 | 2 => format!("left join lateral {other} on true"),
                _ => format!("{} lateral {other} on {}", self.pick(&JOINS[..4]), self.condition(&scope, 1)),
            };
            return (format!("{from} {join}"), scope);
        }
        let (mut other, mut right) = self.source(&left.outer);
        if self.spend(12) {
            (other, right) = self.join(&other, &right);
            other = format!("({other})");
        }
        let scope = left.joined(&right);
        if self.chance(7) {
            return (format!("{from} cross join {other}"), scope);
        }
        let join = self.pick(JOINS);
        (format!("{from} {join} {other} on {}", self.join_condition(join, left, &right)), scope)
    }

    fn join_condition(&mut self, join: &str, left: &Scope, right: &Scope) -> String {
        let both = left.joined(right);
        let mut link = |operator| {
            self.link(&left.columns, operator, &right.columns).expect("every source has a column of ints")
        };
        let (equality, second) = (link("="), link("="));
        let (inequality, null_safe) = (link("<"), link("is not distinct from"));
        // PostgreSQL runs a full join only on an equality, with or without more conditions.
        match self.rng.u8(..if join == "full join" { 7 } else { 12 }) {
            0..4 => equality,
            4 => format!("{equality} and {inequality}"),
            5 | 6 if join == "full join" => {
                format!("{equality} and {}", self.condition_of_full_join([left, right]))
            }
            5 | 6 => format!("{equality} and {}", self.condition(&both, 1)),
            7 => inequality,
            8 => null_safe,
            9 => format!("{equality} or {second}"),
            _ => self.condition(&both, 2),
        }
    }

    /// Two tables joined by `using` or `natural`. The columns that they share can be used with no alias.
    /// A subquery there can read only one of the sides.
    fn condition_of_full_join(&mut self, sides: [&Scope; 2]) -> String {
        if self.chance(50) {
            let side = self.pick(&sides);
            return self.condition(side, 1);
        }
        let budget = std::mem::take(&mut self.budget);
        let condition = self.condition(&sides[0].joined(sides[1]), 1);
        self.budget = budget;
        condition
    }

    fn join_by_names(&mut self, outer: &[Column]) -> (String, Scope) {
        let (left, right) = (self.table(), self.table());
        let (left_from, left_scope) = self.aliased(&left, outer);
        let (right_from, right_scope) = self.aliased(&right, outer);
        let mut scope = left_scope.joined(&right_scope);
        let mut shared = Vec::from_iter(left.columns.iter().filter(|column| right.columns.contains(column)));
        let join = self.pick(JOINS);
        let from = if self.chance(30) {
            format!("{left_from} natural {join} {right_from}")
        } else {
            self.rng.shuffle(&mut shared);
            shared.truncate(self.pick(&[1, 1, 2]));
            format!("{left_from} {join} {right_from} using ({})", listed(shared.iter().map(|(name, _)| name)))
        };
        scope.columns.extend(shared.iter().map(|(name, kind)| Column::computed(name.clone(), *kind)));
        (from, scope)
    }
}
