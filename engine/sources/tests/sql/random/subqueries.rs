//! Subqueries as values and as conditions.

use super::expressions::COMPARISONS;
use super::generator::Generator;
use super::scope::{Kind, Scope};

impl Generator {
    /// A subquery that never has more than one row.
    pub fn scalar_subquery(&mut self, kind: Kind, scope: &Scope) -> String {
        let outer = scope.visible();
        if kind == Kind::Opaque || self.chance(55) {
            let (from, rows) = self.filtered_rows(&outer);
            let aggregate = self.aggregate(kind, &rows);
            let having = if self.chance(12) { " having count(*) > 1" } else { "" };
            return format!("(select {aggregate} {from}{having})");
        }
        if self.chance(30) {
            let alias = self.name("t");
            let items = self.tables[0].scope(&alias, &outer);
            let value = self.expression(kind, &items, 1);
            let id = self.column(Kind::Int, &outer).unwrap_or_else(|| self.literal(Kind::Int));
            return format!("(select {value} from items as {alias} where {alias}.id = {id})");
        }
        let body = self.body(&[kind], &outer);
        let offset = self.pick(&["", "", " offset 1"]);
        format!("({body} order by 1{} limit 1{offset})", self.direction())
    }

    pub fn subquery_test(&mut self, scope: &Scope) -> String {
        let outer = scope.visible();
        let not = self.pick(&["", "not "]);
        let kind = self.local_kind(scope);
        let value = self.anchored(kind, scope);
        match self.rng.u8(..12) {
            0 | 1 => format!("({not}exists (select * {}))", self.filtered_rows(&outer).0),
            2 | 3 => format!("({not}exists ({}))", self.query(&[kind], &outer).sql),
            4..7 => format!("({value} {not}in ({}))", self.query(&[kind], &outer).sql),
            7 => {
                let second = self.anchored(Kind::Int, scope);
                format!("(({value}, {second}) {not}in ({}))", self.query(&[kind, Kind::Int], &outer).sql)
            }
            8 | 9 => {
                let (comparison, quantifier) = (self.pick(COMPARISONS), self.pick(&["any", "all"]));
                format!("({value} {comparison} {quantifier} ({}))", self.query(&[kind], &outer).sql)
            }
            _ => format!("({value} {} {})", self.pick(COMPARISONS), self.scalar_subquery(kind, scope)),
        }
    }
}
