//! Random windows.

use super::{Columns, Generator, Holds};
use crate::expr::Expr;
use crate::oracle::Stage;
use crate::value::Val;
use crate::window::{Frame, Window};

pub const WINDOW_FUNCTIONS: [&str; 20] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "delta",
    "pct_change",
    "first_value",
    "last_value",
    "nth_value",
    "running_sum",
    "running_avg",
    "moving_avg",
    "ewma",
    "share",
    "lift",
    "distributed_lag",
];

impl Generator {
    pub(super) fn window(&mut self, columns: &mut Columns, earlier: &[Stage]) -> Window {
        let (function, count) =
            (self.pick(&[&WINDOW_FUNCTIONS[..], &["row_number", "rank"]].concat()), self.rng.usize(1..4));
        let (partition, order, flag) = (self.partition(columns), self.keys(columns), self.rng.bool());
        let mut window =
            Window { name: self.fresh(), function, partition, order, count, flag, ..Window::default() };
        let is_there = |name: &String| columns.iter().any(|column| column.0 == *name);
        let shared = earlier
            .iter()
            .find_map(|stage| if let Stage::Window(first) = stage { Some(first) } else { None });
        if let Some(first) = shared.filter(|first| !first.order.is_empty() && !self.one_in(3))
            && first.partition.iter().chain(first.order.iter().map(|key| &key.0)).all(is_there)
        {
            (window.partition, window.order) = (first.partition.clone(), first.order.clone());
        }

        let mut holds = Holds::Numbers;
        if self.one_in(3) {
            let (mut agg, gives) = self.agg(columns);
            let takes = match agg.function {
                "bool_and" | "bool_or" => Holds::Bools,
                "list" | "string_agg" => Holds::Text,
                _ => gives,
            };
            window.field = agg.argument.is_some().then(|| self.column(takes, columns));
            // The evaluator's lists hold only text.
            if agg.function == "list" && window.field.as_deref() != Some("g") {
                agg.function = "last";
            }
            (agg.argument, agg.filter) = (window.field.clone().map(Expr::Name), None);
            (window.function, window.aggregate, holds) = (agg.function, Some(agg), gives);
        } else if !WINDOW_FUNCTIONS[..6].contains(&function) {
            if function.ends_with("_value") && self.rng.bool() {
                holds = Holds::Anything;
            }
            window.field = Some(self.column(holds, columns));
            window.base = (function == "lift").then(|| self.column(holds, columns));
            if matches!(function, "lag" | "lead") {
                window.count = self.rng.usize(0..4);
                // No number type can hold this, so it is shown as it is.
                window.default = self.rng.bool().then_some(Val::Bool(true));
                holds = if window.default.is_some() { Holds::Anything } else { holds };
            }
        }
        let may_be_framed =
            window.aggregate.is_some() || function.ends_with("_value") || function.starts_with("running");
        if window.function == "moving_avg" || (may_be_framed && !self.one_in(4)) {
            self.frame(&mut window, columns);
        } else if (window.aggregate.is_some() || (matches!(function, "share" | "lift") && !flag))
            && self.rng.bool()
        {
            window.order.clear();
        }
        if self.one_in(8) {
            window.name = columns.remove(self.rng.usize(..columns.len())).0;
            self.replaced.push(window.name.clone());
        }
        columns.push((window.name.clone(), holds));
        window
    }

    fn frame(&mut self, window: &mut Window, columns: &Columns) {
        // A key that is known not to be a number would be refused, and so would one that has taken such a value.
        let measurable = Vec::from_iter(columns.iter().filter(|column| {
            ["x", "f", "d", "n", "m", "id"].contains(&&*column.0) && !self.replaced.contains(&column.0)
        }));
        let is_range = self.one_in(3);
        let mut sizes = vec![Val::Int(0)];
        if is_range {
            window.order.truncate(1);
        }
        if !is_range {
            sizes.extend([1, 2, 5].map(Val::Int));
        } else if !measurable.is_empty() && !self.one_in(4) {
            window.order[0].0.clone_from(&self.pick(&measurable).0);
            sizes.extend([Val::Int(1), Val::Int(3), Val::Dec(9, 1), Val::Float(1e16)]);
        }
        let mut end = || (window.function == "moving_avg" || !self.one_in(3)).then(|| self.pick(&sizes));
        window.frame = Some(Frame { is_range, preceding: end(), following: end() });
    }
}
