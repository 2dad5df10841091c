//! Scalar expressions and conditions. Each is a name, a call or in brackets, so it can go anywhere.

use super::generator::Generator;
use super::scope::{Column, Kind, Scope};
use crate::answers::listed;

pub const COMPARISONS: &[&str] = &["=", "=", "<>", "<", "<=", ">", ">="];

const INTS: &[&str] = &[
    "(#i + #i)",
    "(#i - #i)",
    "(#i + #k * #i)",
    "(cast(#i as bigint) * #i)",
    "(#i / nullif(#i, 0))",
    "(#i % nullif(#i, 0))",
    "(#i / 2)",
    "(- #i)",
    "abs(#i)",
    "length(#s)",
    "strpos(#s, #s)",
    "position('a' in #s)",
    "(#d - #d)",
    "cast(#n as bigint)",
    "cast(cast(#b as int) as bigint)",
    "cast(cast(#i as text) as bigint)",
    "cast(extract(month from #d) as bigint)",
    "cast(extract(dow from #d) as bigint)",
    "cast(extract(hour from #t) as bigint)",
];

const DECIMALS: &[&str] = &[
    "(#n + #n)",
    "(#n - #i)",
    "(#n * #i)",
    "round(#n * #n, 3)",
    "round(#n / nullif(#n, 0), 4)",
    "round(#i / 3.0, #k)",
    "(#n % nullif(#n, 0))",
    "abs(#n)",
    "round(#n)",
    "trunc(#n, 1)",
    "floor(#n)",
    "ceil(#n)",
    "sign(#n)",
    "cast(#i as numeric)",
    "cast(#n as numeric(20,1))",
    "extract(year from #d)",
    "extract(day from #t)",
];

const FLOATS: &[&str] =
    &["(#f + #f)", "(#f - #i)", "(#f * #k)", "abs(#f)", "floor(#f)", "cast(#i as float8)"];

const TEXTS: &[&str] = &[
    "(#s || #s)",
    "concat(#s, #i)",
    "concat_ws('-', #s, #s)",
    "upper(#s)",
    "lower(#s)",
    "initcap(#s)",
    "substr(#s, #k, #k)",
    "substring(#s from #k for 2)",
    "left(#s, #k)",
    "right(#s, #k)",
    "replace(#s, 'a', #s)",
    "reverse(#s)",
    "trim(both 'a' from #s)",
    "lpad(#s, #k, '*')",
    "split_part(#s, ' ', 1)",
    "cast(#i as text)",
    "cast(#d as text)",
    "cast(#b as text)",
    "cast(cast(#n as numeric(20,2)) as text)",
    "to_char(#t, 'YYYY-MM-DD HH24:MI')",
];

const DATES: &[&str] = &[
    "(#d + #k)",
    "(#d - cast(#i % 40 as int))",
    "cast(#t as date)",
    "cast(#d + #v as date)",
    "cast(date_trunc('month', #d) as date)",
];

const TIMES: &[&str] = &[
    "(#t + #v)",
    "(#t - #v)",
    "(#t + (#i % 50) * interval '1 hour')",
    "date_trunc('day', #t)",
    "date_trunc('week', #t)",
    "cast(#d as timestamptz)",
];

const CONDITIONS: &[&str] = &[
    "(#b and #b)",
    "(#b or #b)",
    "(#b or #b)",
    "(#b or #b and #b)",
    "(not #b)",
    "(#b is not true)",
    "(#b is false)",
    "(#s like 'a%')",
    "(#s not like '_b%')",
    "(#s ilike '%b%')",
    "(#s like (#s || '%'))",
    "(#i < #n)",
    "(#d <= #t)",
];

const OPAQUES: &[&str] = &[
    "(#n / nullif(#n, 0))",
    "(#i / 7.0)",
    "(#f / nullif(#f, 0))",
    "sqrt(abs(#f))",
    "ln(abs(#i) + 1)",
    "power(#i, 2)",
    "cast(#n as float8)",
    "(#t - #t)",
    "(#v * (#i % 9))",
    "(#d + #v)",
    "extract(epoch from #t)",
    "jsonb_build_object('i', #i, 's', #s)",
    "jsonb_build_array(#n, #b)",
];

impl Generator {
    /// An expression that nests at most `depth` operations.
    pub fn expression(&mut self, kind: Kind, scope: &Scope, depth: u8) -> String {
        if kind == Kind::Bool {
            return self.condition(scope, depth);
        }
        if depth > 0 && self.spend(15) {
            return self.scalar_subquery(kind, scope);
        }
        let has_column = scope.columns.iter().any(|column| column.kind == kind);
        if kind != Kind::Opaque && (depth == 0 || self.chance(if has_column { 50 } else { 15 })) {
            return self.leaf(kind, scope);
        }
        let depth = depth.saturating_sub(1);
        if kind != Kind::Opaque && self.chance(30) {
            return self.choice(kind, scope, depth);
        }
        let template = self.pick(match kind {
            Kind::Int => INTS,
            Kind::Decimal => DECIMALS,
            Kind::Float => FLOATS,
            Kind::Text => TEXTS,
            Kind::Date => DATES,
            Kind::Time => TIMES,
            Kind::Bool => CONDITIONS,
            Kind::Opaque => OPAQUES,
        });
        self.fill(template, scope, depth)
    }

    /// An expression that gives one of two others, or null.
    fn choice(&mut self, kind: Kind, scope: &Scope, depth: u8) -> String {
        let first = self.expression(kind, scope, depth);
        let second = self.expression(kind, scope, depth);
        match self.rng.u8(..7) {
            0 | 1 => format!("coalesce({first}, {second})"),
            2 => format!("nullif({first}, {second})"),
            3 => format!("{}({first}, {second})", self.pick(&["greatest", "least"])),
            4 => format!("case {} when 1 then {first} when 2 then {second} end", self.leaf(Kind::Int, scope)),
            _ => format!("case when {} then {first} else {second} end", self.condition(scope, depth)),
        }
    }

    /// An expression that uses a column of this very query.
    ///
    /// A constant would be a position in `group by` or `order by`, and an aggregate of only outer columns
    /// would belong to the outer query.
    pub fn anchored(&mut self, kind: Kind, scope: &Scope) -> String {
        match self.column(kind, &scope.columns) {
            Some(column) if self.chance(75) => column,
            Some(column) if matches!(kind, Kind::Int | Kind::Decimal) => {
                format!("({column} {} {})", self.pick(&["+", "-"]), self.expression(kind, scope, 1))
            }
            Some(column) => format!("coalesce({column}, {})", self.expression(kind, scope, 1)),
            None if kind == Kind::Bool => self.test_of_column(scope, 0),
            None => {
                let test = self.test_of_column(scope, 0);
                let value = self.expression(kind, scope, 1);
                format!("case when {test} then {value} else {} end", self.literal(kind))
            }
        }
    }

    /// The kind of one of the query's own columns.
    pub fn local_kind(&mut self, scope: &Scope) -> Kind {
        self.pick(&scope.columns).kind
    }

    pub fn condition(&mut self, scope: &Scope, depth: u8) -> String {
        if depth > 0 && self.spend(35) {
            return self.subquery_test(scope);
        }
        if depth > 0 && self.chance(40) {
            let template = self.pick(CONDITIONS);
            return self.fill(template, scope, depth - 1);
        }
        self.test_of_column(scope, depth.saturating_sub(1))
    }

    /// A condition on one of the query's own columns.
    pub fn test_of_column(&mut self, scope: &Scope, depth: u8) -> String {
        let Column { sql, kind, .. } = self.pick(&scope.columns);
        let not = self.pick(&["", "not "]);
        match self.rng.u8(..12) {
            _ if kind == Kind::Bool && self.chance(60) => sql,
            0 | 1 => format!("({sql} is {not}null)"),
            2 => format!("({sql} is {not}distinct from {})", self.leaf(kind, scope)),
            3 => format!("({sql} {not}between {} and {})", self.literal(kind), self.leaf(kind, scope)),
            4 | 5 => format!("({sql} {not}in ({}))", listed((0..3).map(|_| self.literal(kind)))),
            6 => format!("({sql} {not}in ({}, {}))", self.literal(kind), self.leaf(kind, scope)),
            _ => {
                let mut other = match kind {
                    Kind::Bool => self.leaf(kind, scope),
                    _ => self.expression(kind, scope, depth),
                };
                if other == sql {
                    other = self.literal(kind);
                }
                format!("({sql} {} {other})", self.pick(COMPARISONS))
            }
        }
    }

    /// Compares a column of each side, if they have any of the same kind.
    pub fn link(&mut self, left: &[Column], operator: &str, right: &[Column]) -> Option<String> {
        let fitting = left.iter().filter(|ours| right.iter().any(|theirs| theirs.kind == ours.kind));
        let ours = self.rng.choice(Vec::from_iter(fitting))?;
        Some(format!("{} {operator} {}", ours.sql, self.column(ours.kind, right)?))
    }
}
