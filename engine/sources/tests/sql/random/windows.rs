//! Window functions and their frames.
//!
//! A function that can tell peers apart, such as `row_number` or any over `rows`, gets an order that leaves
//! no ties except between identical rows. Two such functions could pair their values differently among those,
//! so rows that have no key get only one.

use super::aggregates::Call;
use super::generator::Generator;
use super::scope::{Kind, Scope};
use crate::answers::listed;

/// The windows of one `select`.
#[derive(Default)]
pub struct Windows {
    /// The items of its `window` clause.
    pub named: Vec<String>,
    has_total_order: bool,
}

/// What follows `partition by` in a window.
struct Ordering {
    order: String,
    frame: String,
}

impl Generator {
    pub fn window_function(&mut self, kind: Kind, scope: &Scope, windows: &mut Windows) -> String {
        let may_order_totally = scope.key.is_some() || !windows.has_total_order;
        let (call, filter, ordering) = if may_order_totally && self.chance(55) {
            windows.has_total_order = true;
            self.over_total_order(kind, scope)
        } else {
            self.over_peers(kind, scope)
        };
        let Ordering { order, frame } = ordering;
        let base = format!("{}{order}", self.partition(scope));
        let window = match self.rng.u8(..8) {
            0 => self.named_window(&format!("{base}{frame}"), windows),
            1 => format!("({}{frame})", self.named_window(&base, windows)),
            _ => format!("({})", format!("{base}{frame}").trim()),
        };
        call.with(&format!("{filter} over {window}"))
    }

    fn named_window(&mut self, definition: &str, windows: &mut Windows) -> String {
        let name = self.name("w");
        windows.named.push(format!("{name} as ({})", definition.trim()));
        name
    }

    pub fn rank(&mut self, scope: &Scope) -> String {
        let function = self.pick(&["row_number", "row_number", "rank", "dense_rank"]);
        let keys = if function == "row_number" { self.total_order(scope) } else { self.sort_key(scope) };
        format!("{function}() over ({} order by {keys})", self.partition(scope))
    }

    /// A call, its filter and its ordering, where the value depends on the row's place among its peers.
    fn over_total_order(&mut self, kind: Kind, scope: &Scope) -> (Call, String, Ordering) {
        let order = format!(" order by {}", self.total_order(scope));
        let unit = self.pick(&["rows", "rows", "rows", "groups"]);
        let mut frame = if self.chance(80) { self.frame(unit, &["0", "1", "2", "3"]) } else { String::new() };
        let mut filter = String::new();
        let call = match (kind, self.rng.u8(..10)) {
            (Kind::Int, 0 | 1) => {
                frame.clear();
                Call::bare(self.pick(&["row_number()", "row_number()", "ntile(2)", "ntile(3)"]).into())
            }
            (Kind::Text, 0 | 1) | (Kind::Opaque, 0..5) => self.collection(kind, "", scope).0,
            (_, 0..5) => {
                frame.clear();
                self.neighbour(kind, scope)
            }
            (_, 5..7) if kind != Kind::Opaque => {
                let value = self.anchored(kind, scope);
                self.value_in_frame(&value)
            }
            _ => {
                filter = self.aggregate_filter(scope);
                self.unordered_aggregate(kind, "", scope)
            }
        };
        (call, filter, Ordering { order, frame })
    }

    fn neighbour(&mut self, kind: Kind, scope: &Scope) -> Call {
        let mut arguments = vec![self.anchored(kind, scope)];
        if self.chance(60) {
            arguments.push(self.rng.u8(..4).to_string());
            if self.chance(50) {
                arguments.push(self.leaf(kind, scope));
            }
        }
        Call::bare(format!("{}({})", self.pick(&["lag", "lead"]), listed(arguments)))
    }

    fn value_in_frame(&mut self, value: &str) -> Call {
        Call::bare(match self.rng.u8(..3) {
            0 => format!("first_value({value})"),
            1 => format!("last_value({value})"),
            _ => format!("nth_value({value}, {})", self.rng.u8(1..4)),
        })
    }

    /// A call, its filter and its ordering, where the order of peers makes no difference.
    fn over_peers(&mut self, kind: Kind, scope: &Scope) -> (Call, String, Ordering) {
        let key_kind = self.local_kind(scope);
        let key = self.anchored(key_kind, scope);
        let order = format!(" order by {key}{}", self.direction());
        let ranks: &[&str] = match kind {
            Kind::Int => &["rank()", "dense_rank()"],
            Kind::Opaque => &["percent_rank()", "cume_dist()"],
            _ => &[],
        };
        if !ranks.is_empty() && self.chance(35) {
            return (
                Call::bare(self.pick(ranks).into()),
                String::new(),
                Ordering { order, frame: String::new() },
            );
        }
        let distances: &[&str] = match key_kind {
            Kind::Int => &["0", "1", "2"],
            Kind::Decimal | Kind::Float => &["0.5", "1", "2.25"],
            Kind::Date | Kind::Time => &["interval '1 day'", "interval '1 month'", "interval '36 hours'"],
            _ => &[],
        };
        let ordering = match self.rng.u8(..10) {
            0 | 1 => Ordering { order: String::new(), frame: String::new() },
            2 | 3 => Ordering { order, frame: String::new() },
            4..7 => Ordering { order, frame: self.frame("groups", &["0", "1", "2"]) },
            _ => Ordering { order, frame: self.frame("range", distances) },
        };
        // Peers have the same key, so it does not matter which of them is picked.
        if kind == key_kind && !ordering.order.is_empty() && self.chance(20) {
            return (self.value_in_frame(&key), String::new(), ordering);
        }
        (self.unordered_aggregate(kind, "", scope), self.aggregate_filter(scope), ordering)
    }

    fn partition(&mut self, scope: &Scope) -> String {
        let mut keys = Vec::new();
        for _ in 0..self.pick(&[0, 0, 0, 1, 1, 1, 2]) {
            let kind = self.local_kind(scope);
            keys.push(self.anchored(kind, scope));
        }
        if keys.is_empty() { String::new() } else { format!("partition by {}", listed(keys)) }
    }

    pub fn sort_key(&mut self, scope: &Scope) -> String {
        let kind = self.local_kind(scope);
        format!("{}{}", self.anchored(kind, scope), self.direction())
    }

    fn total_order(&mut self, scope: &Scope) -> String {
        let every_column = || scope.columns.iter().map(|column| column.sql.clone()).collect();
        let tie_breakers = scope.key.clone().unwrap_or_else(every_column);
        listed([vec![self.sort_key(scope)], tie_breakers].concat())
    }

    fn frame(&mut self, unit: &str, distances: &[&str]) -> String {
        // The bounds, in order. A frame may not end at an earlier one than it starts at.
        let mut bounds =
            vec!["unbounded preceding", "preceding", "current row", "following", "unbounded following"];
        if distances.is_empty() {
            bounds = vec!["unbounded preceding", "current row", "unbounded following"];
        }
        let start = self.rng.usize(..bounds.len() - 1);
        let end = self.rng.usize(start.max(1)..bounds.len());
        let [start, end] = [bounds[start], bounds[end]].map(|bound| match bound {
            "preceding" | "following" => format!("{} {bound}", self.pick(distances)),
            _ => bound.into(),
        });
        let exclusions = [" exclude current row", " exclude group", " exclude ties", " exclude no others"];
        let exclusion = if self.chance(35) { self.pick(&exclusions) } else { "" };
        if end == "current row" && self.chance(40) {
            return format!(" {unit} {start}{exclusion}");
        }
        format!(" {unit} between {start} and {end}{exclusion}")
    }
}
