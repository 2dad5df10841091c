//! Aggregates, and `group by`.

use super::generator::Generator;
use super::scope::{Column, Kind, Scope};
use crate::answers::listed;

/// An aggregate's call, and the text around it that gives it the kind that is wanted.
pub struct Call {
    pub call: String,
    /// It has `@` in the place of the call.
    wrapper: &'static str,
}

impl Call {
    pub fn bare(call: String) -> Call {
        Call { call, wrapper: "@" }
    }

    /// The whole expression, with clauses such as `filter` and `over` after the call.
    pub fn with(&self, clauses: &str) -> String {
        self.wrapper.replace('@', &format!("{}{clauses}", self.call))
    }
}

impl Generator {
    pub fn aggregate(&mut self, kind: Kind, rows: &Scope) -> String {
        let ordered = if self.chance(45) { self.ordered_aggregate(kind, rows) } else { None };
        let call = ordered.unwrap_or_else(|| {
            let distinct = if self.chance(18) { "distinct " } else { "" };
            self.unordered_aggregate(kind, distinct, rows)
        });
        call.with(&self.aggregate_filter(rows))
    }

    pub fn aggregate_filter(&mut self, rows: &Scope) -> String {
        // After grouping, a column may be an aggregate, which a filter cannot have.
        if rows.is_grouped || self.chance(80) {
            return String::new();
        }
        format!(" filter (where {})", self.test_of_column(rows, 1))
    }

    /// An aggregate that does not depend on the order of its rows.
    pub fn unordered_aggregate(&mut self, kind: Kind, distinct: &str, rows: &Scope) -> Call {
        let number = self.pick(&[Kind::Int, Kind::Decimal]);
        let spreads = ["var_pop", "var_samp", "variance", "stddev", "stddev_pop", "stddev_samp"];
        let (function, argument, wrapper) = match (kind, self.rng.u8(..8)) {
            (Kind::Int, 0 | 1) => return Call::bare("count(*)".into()),
            (Kind::Int, 2 | 3) => ("count", self.local_kind(rows), "@"),
            // The sum of bigints is a decimal.
            (Kind::Int, 4 | 5) => ("sum", Kind::Int, "cast(@ as bigint)"),
            (Kind::Decimal, 0 | 1) => ("sum", Kind::Decimal, "@"),
            (Kind::Decimal, 2 | 3) => ("sum", Kind::Int, "(@ * 1.0)"),
            (Kind::Decimal, 4 | 5) => ("avg", number, "round(@, 3)"),
            (Kind::Float, 0..4) => ("sum", Kind::Float, "@"),
            (Kind::Bool, _) => (self.pick(&["bool_and", "bool_or", "every"]), Kind::Bool, "@"),
            (Kind::Opaque, 0..3) => ("avg", number, "@"),
            (Kind::Opaque, 3) => ("avg", Kind::Float, "@"),
            (Kind::Opaque, 4) => ("sum", Kind::Int, "(@ / 3)"),
            (Kind::Opaque, _) => (self.pick(&spreads), number, "@"),
            _ => (self.pick(&["min", "max"]), kind, "@"),
        };
        Call { call: format!("{function}({distinct}{})", self.anchored(argument, rows)), wrapper }
    }

    /// `string_agg` or a list, with no `order by` yet, and its argument.
    pub fn collection(&mut self, kind: Kind, distinct: &str, rows: &Scope) -> (Call, String) {
        if kind == Kind::Text {
            let value = self.anchored(kind, rows);
            return (Call::bare(format!("string_agg({distinct}{value}, ',')")), value);
        }
        let item = self.pick(&[Kind::Int, Kind::Int, Kind::Decimal, Kind::Text, Kind::Bool]);
        let value = self.anchored(item, rows);
        let (function, wrapper) = self.pick(&[("jsonb_agg", "@"), ("array_agg", "to_jsonb(@)")]);
        (Call { call: format!("{function}({distinct}{value})"), wrapper }, value)
    }

    fn ordered_aggregate(&mut self, kind: Kind, rows: &Scope) -> Option<Call> {
        let fraction = self.pick(&["0", "0.25", "0.5", "0.75", "1"]);
        let direction = self.direction();
        let (function, value) = match kind {
            Kind::Text | Kind::Opaque if self.chance(75) => return Some(self.ordered_collection(kind, rows)),
            Kind::Opaque => ("percentile_cont", self.anchored(Kind::Int, rows)),
            _ if self.chance(20) => ("percentile_disc", self.anchored(kind, rows)),
            _ => return None,
        };
        Some(Call::bare(format!("{function}({fraction}) within group (order by {value}{direction})")))
    }

    fn ordered_collection(&mut self, kind: Kind, rows: &Scope) -> Call {
        let is_distinct = self.chance(25);
        let (mut collection, value) = self.collection(kind, if is_distinct { "distinct " } else { "" }, rows);
        // The value is the last key, so rows that tie add the same thing.
        let mut keys = vec![format!("{value}{}", self.direction())];
        if !is_distinct && self.chance(60) {
            keys.insert(0, self.sort_key(rows));
        }
        let before_bracket = collection.call.len() - 1;
        collection.call.insert_str(before_bracket, &format!(" order by {}", listed(keys)));
        collection
    }

    /// A `group by` clause, which may be empty, and the scope of the groups.
    pub fn grouping(&mut self, rows: &Scope) -> (String, Scope) {
        let mut keys = rows.columns.clone();
        keys.retain(|column| column.is_qualified);
        self.rng.shuffle(&mut keys);
        keys.truncate(self.pick(&[0, 1, 1, 1, 2, 2, 3]));
        let has_sets = !keys.is_empty() && self.chance(28);
        // Before version 18, PostgreSQL can confuse an expression in a grouping set with its parts.
        if !has_sets && !keys.is_empty() && self.chance(35) {
            keys[0] = self.computed_key(rows);
        }
        let mut names = Vec::from_iter(keys.iter().map(|key| key.sql.clone()));
        let clause = if has_sets { self.grouping_sets(&names) } else { listed(&names) };
        let mut columns = keys;
        if has_sets {
            let set = format!("cast(grouping({}) as bigint)", listed(&names));
            columns.push(Column::computed(set.clone(), Kind::Int));
            names.push(set);
        }
        for kind in self.kinds(2) {
            columns.push(Column::computed(self.aggregate(kind, rows), kind));
        }
        let groups = Scope { columns, outer: rows.outer.clone(), key: Some(names), is_grouped: true };
        (if clause.is_empty() { clause } else { format!(" group by {clause}") }, groups)
    }

    fn computed_key(&mut self, rows: &Scope) -> Column {
        let Column { sql, kind, .. } = self.pick(&rows.columns);
        match kind {
            Kind::Int if self.chance(60) => Column::computed(format!("({sql} % 2)"), kind),
            Kind::Text if self.chance(60) => Column::computed(format!("lower(left({sql}, 1))"), kind),
            Kind::Time => Column::computed(format!("date_trunc('month', {sql})"), kind),
            _ if self.chance(30) => Column::computed(format!("({sql} is null)"), Kind::Bool),
            _ => Column::computed(format!("coalesce({sql}, {})", self.leaf(kind, rows)), kind),
        }
    }

    /// No set comes twice, so the keys and `grouping` tell the rows apart.
    fn grouping_sets(&mut self, keys: &[String]) -> String {
        let (all, first, rest) = (listed(keys), &keys[0], listed(&keys[1..]));
        match self.rng.u8(..6) {
            0 => format!("cube ({all})"),
            1 => format!("grouping sets (({all}), ())"),
            2 => format!("grouping sets (({first}), ({rest}))"),
            3 if keys.len() > 1 => format!("{first}, rollup ({rest})"),
            _ => format!("rollup ({all})"),
        }
    }
}
