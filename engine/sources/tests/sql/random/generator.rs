//! The generator's state, and its smallest choices. Each of the files beside this one adds a part of the grammar.
//!
//! Every query is well typed, raises no error, and has one right answer whatever the order of its input.

use fastrand::Rng;

use super::data;
use super::scope::{Column, Kind, Relation, Scope};
use crate::tables::{Table, literal};

pub struct Generator {
    pub rng: Rng,
    pub tables: Vec<Relation>,
    /// Those that are in scope.
    pub with_queries: Vec<Relation>,
    /// How many more subqueries and joins the query may have. This bounds its length and its cost.
    pub budget: usize,
    names: usize,
}

impl Generator {
    pub fn new(tables: &[Table], mut rng: Rng) -> Generator {
        let relation = |table: &Table| Relation {
            name: table.name.clone(),
            columns: table
                .columns
                .iter()
                .map(|(name, sql_type)| (name.clone(), Kind::of(sql_type)))
                .collect(),
            key: table.key.clone(),
        };
        let budget = rng.usize(..=5);
        Generator {
            rng,
            tables: tables.iter().map(relation).collect(),
            with_queries: Vec::new(),
            budget,
            names: 0,
        }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// Decides whether to add a subquery or a join, and if so pays for it.
    pub fn spend(&mut self, percent: u8) -> bool {
        let is_spent = self.budget > 0 && self.chance(percent);
        self.budget -= usize::from(is_spent);
        is_spent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    /// A name that the query has not used.
    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Any kind that can be compared.
    pub fn kind(&mut self) -> Kind {
        match self.rng.u8(..24) {
            0..11 => Kind::Int,
            11..14 => Kind::Decimal,
            14..18 => Kind::Text,
            18..20 => Kind::Date,
            20 => Kind::Time,
            21 => Kind::Float,
            _ => Kind::Bool,
        }
    }

    pub fn kinds(&mut self, most: usize) -> Vec<Kind> {
        (0..self.rng.usize(1..=most)).map(|_| self.kind()).collect()
    }

    pub fn literal(&mut self, kind: Kind) -> String {
        if self.chance(4) {
            return format!("cast(null as {})", kind.sql_type());
        }
        let text = literal(&data::value(kind, &mut self.rng));
        match kind {
            Kind::Float => format!("cast({text} as float8)"),
            Kind::Date | Kind::Time => format!("{} {text}", kind.sql_type()),
            _ if text.starts_with('-') => format!("({text})"),
            _ => text,
        }
    }

    pub fn column(&mut self, kind: Kind, columns: &[Column]) -> Option<String> {
        let fitting = Vec::from_iter(columns.iter().filter(|column| column.kind == kind));
        self.rng.choice(fitting).map(|column| column.sql.clone())
    }

    /// A column or a literal.
    pub fn leaf(&mut self, kind: Kind, scope: &Scope) -> String {
        let column = match self.rng.u8(..10) {
            0 => None,
            1 | 2 => self.column(kind, &scope.outer).or_else(|| self.column(kind, &scope.columns)),
            _ => self.column(kind, &scope.columns).or_else(|| self.column(kind, &scope.outer)),
        };
        column.unwrap_or_else(|| self.literal(kind))
    }

    /// Fills a template's holes with expressions: `#i` for an int, and so on for decimal (`n`), float, text (`s`),
    /// date, time and bool. `#v` is an interval, and `#k` a literal from 0 to 3.
    pub fn fill(&mut self, template: &str, scope: &Scope, depth: u8) -> String {
        let mut pieces = template.split('#');
        let mut text = pieces.next().unwrap().to_string();
        for piece in pieces {
            let (hole, rest) = piece.split_at(1);
            text += &match hole {
                "i" => self.expression(Kind::Int, scope, depth),
                "n" => self.expression(Kind::Decimal, scope, depth),
                "f" => self.expression(Kind::Float, scope, depth),
                "s" => self.expression(Kind::Text, scope, depth),
                "d" => self.expression(Kind::Date, scope, depth),
                "t" => self.expression(Kind::Time, scope, depth),
                "b" => self.expression(Kind::Bool, scope, depth),
                "v" => self.interval(),
                "k" => self.rng.u8(..4).to_string(),
                _ => unreachable!("an unknown hole in {template}"),
            };
            text += rest;
        }
        text
    }

    pub fn interval(&mut self) -> String {
        let lengths = ["1 day", "30 days", "1 month", "1 year", "6 hours", "1 month 2 days", "90 minutes"];
        format!("interval '{}'", self.pick(&lengths))
    }

    /// What may follow a sort key.
    pub fn direction(&mut self) -> &'static str {
        self.pick(&["", "", "", " asc", " desc", " desc", " nulls first", " desc nulls last", " nulls last"])
    }
}
