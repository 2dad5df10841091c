//! `with`, and recursions that end.

use super::generator::Generator;
use super::scope::{Column, Kind, Relation, Scope};
use crate::answers::listed;

impl Generator {
    /// A `with` clause, and the relation that it names.
    pub fn with_clause(&mut self, outer: &[Column]) -> (String, Relation) {
        let kinds = [vec![Kind::Int, Kind::Int], self.kinds(1)].concat();
        let relation = Relation::of_query(&self.name("q"), &kinds);
        let head = format!("{} ({})", relation.name, relation.column_names());
        let clause = if self.chance(50) {
            format!("with recursive {head} as ({}) ", self.recursion(&relation, outer))
        } else {
            format!("with {head} as ({}) ", self.query(&kinds, outer).sql)
        };
        (clause, relation)
    }

    /// Either the first column counts the steps up to a bound, or `union` runs out of new rows.
    fn recursion(&mut self, relation: &Relation, outer: &[Column]) -> String {
        let is_counted = self.chance(55);
        let table = self.table();
        let (start_from, start) = self.aliased(&table, outer);
        let start_filter =
            if self.chance(60) { format!(" where {}", self.condition(&start, 1)) } else { String::new() };

        let (mut step_from, previous) = self.aliased(relation, outer);
        let mut step = previous.clone();
        if self.chance(80) {
            let table = self.table();
            let (edges_from, edges) = self.aliased(&table, outer);
            let link = self.link(&previous.columns[1..2], "=", &edges.columns).unwrap();
            step_from += &format!(" {} {edges_from} on {link}", self.pick(&["join", "join", "left join"]));
            step = previous.joined(&edges);
        }

        let mut first = Vec::new();
        let mut next = Vec::new();
        let mut conditions = Vec::new();
        if is_counted {
            let steps = &previous.columns[0].sql;
            first.push("0".into());
            next.push(format!("{steps} + 1"));
            conditions.push(format!("{steps} < {}", self.rng.u8(1..4)));
        }
        let kinds = Vec::from_iter(relation.columns[first.len()..].iter().map(|(_, kind)| *kind));
        first.extend(kinds.iter().map(|kind| self.anchored(*kind, &start)));

        // The recursive part can have only subqueries that equalities tie to its rows.
        let budget = std::mem::take(&mut self.budget);
        for kind in kinds {
            next.push(if is_counted {
                self.expression(kind, &step, 1)
            } else {
                self.value_of_finite_set(kind, &step)
            });
        }
        if self.chance(30) {
            conditions.push(self.condition(&step, 1));
        }
        if self.chance(25) {
            conditions.push(self.test_by_equality(&previous.columns[1].sql));
        }
        self.budget = budget;
        if !conditions.is_empty() {
            step_from += &format!(" where {}", conditions.join(" and "));
        }

        // PostgreSQL wants the two terms to have the very same types.
        let [first, next] = [first, next].map(|values: Vec<String>| {
            let typed = values.iter().zip(&relation.columns);
            listed(typed.map(|(value, (_, kind))| format!("cast({value} as {})", kind.sql_type())))
        });
        let union = if is_counted && self.chance(70) { "union all" } else { "union" };
        format!("select {first} from {start_from}{start_filter} {union} select {next} from {step_from}")
    }

    fn test_by_equality(&mut self, value: &str) -> String {
        let bag = self.name("t");
        match self.rng.u8(..5) {
            0 => format!("exists (select 1 from bag as {bag} where {bag}.a = {value})"),
            1 => format!("not exists (select 1 from bag as {bag} where {bag}.b = {value} and {bag}.ok)"),
            2 => format!("{value} not in (select {bag}.a from bag as {bag} where {bag}.a > 2)"),
            3 => format!("(select count(*) from bag as {bag} where {bag}.a = {value}) < 2"),
            _ => format!("{value} <= (select sum({bag}.a + 1) from bag as {bag} where {bag}.b = {value})"),
        }
    }

    fn value_of_finite_set(&mut self, kind: Kind, scope: &Scope) -> String {
        if kind == Kind::Int && self.chance(25) {
            return self.fill("(#i + #i) % 5", scope, 0);
        }
        self.leaf(kind, scope)
    }
}
