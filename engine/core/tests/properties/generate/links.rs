//! Random joins, lookups, related rows and unions.

use super::{Columns, Generator, Holds};
use crate::expr::Expr;
use crate::relations::{AsOf, How, Link, Within};
use crate::value::Val;

impl Generator {
    pub(super) fn link(&mut self, columns: &mut Columns, (dataset, theirs): (String, Columns)) -> Link {
        let mut on = Vec::<(String, String)>::new();
        for _ in 0..self.pick(&[1, 1, 1, 2]) {
            let holds = self.pick(&[Holds::Numbers, Holds::Numbers, Holds::Text]);
            let (left, right) = (self.column(holds, columns), self.column(holds, &theirs));
            on.extend(on.iter().all(|pair| pair.0 != left && pair.1 != right).then_some((left, right)));
        }
        let filter = self.one_in(3).then(|| self.expr(Holds::Bools, &theirs, 1));
        let (is_lookup, mode) = match self.rng.u32(..12) {
            0 => {
                columns.extend(Vec::from_iter(
                    theirs.into_iter().filter(|new| columns.iter().all(|old| old.0 != new.0)),
                ));
                return Link {
                    dataset,
                    on: Vec::new(),
                    filter: None,
                    how: How::Union,
                    as_of: None,
                    condition: None,
                    within: None,
                };
            }
            1..=3 => {
                let how = How::Related {
                    aggs: self.aggs(&theirs, columns),
                    is_lazy: !self.one_in(3) && !self.has_stream,
                };
                return Link { dataset, on, filter, how, as_of: None, condition: None, within: None };
            }
            4..=6 => (true, self.pick(&["left", "inner"])),
            _ => (false, self.pick(&["inner", "left", "right", "full", "full", "semi", "anti"])),
        };
        let as_of = (is_lookup && !self.one_in(3)).then(|| {
            let holds = self.pick(&[Holds::Numbers, Holds::Numbers, Holds::Numbers, Holds::Anything]);
            let tolerance =
                self.pick(&[None, None, Some(Val::Int(0)), Some(Val::Int(2)), Some(Val::Dec(9, 1))]);
            AsOf { left: self.column(holds, columns), right: self.column(holds, &theirs), tolerance }
        });
        // Such a join gives its left keys the right side's values.
        if matches!(mode, "right" | "full") {
            self.replaced.extend(on.iter().map(|pair| pair.0.clone()));
        }
        let is_tested = as_of.is_none() && self.one_in(2);
        let condition = (is_tested && !self.one_in(3)).then(|| self.condition(columns, &theirs)).flatten();
        let within = (is_tested && (condition.is_none() || self.one_in(4)))
            .then(|| self.within(columns, &theirs))
            .flatten();
        if (condition.is_some() || within.is_some()) && self.one_in(3) {
            on.clear();
        }
        let (mut select, mut prefix) = (None, String::new());
        if !matches!(mode, "semi" | "anti") {
            prefix = self.fresh() + "_";
            select = self.rng.bool().then(|| {
                Vec::from_iter(theirs.iter().filter(|_| self.one_in(3)).map(|column| column.0.clone()))
            });
            let is_added = |name: &String| {
                select.as_ref().map_or(on.iter().all(|pair| pair.1 != *name), |names| names.contains(name))
            };
            columns.extend(
                theirs
                    .iter()
                    .filter(|column| is_added(&column.0))
                    .map(|(name, holds)| (format!("{prefix}{name}"), *holds)),
            );
        }
        Link {
            dataset,
            on,
            filter,
            how: How::Join { mode, is_lookup, select, prefix },
            as_of,
            condition,
            within,
        }
    }

    /// One of some columns of a dataset, if it still has the numbers that it came with.
    fn untouched(&mut self, names: &[&str], columns: &Columns) -> Option<String> {
        let is_untouched = |name: &&String| names.contains(&name.as_str()) && !self.replaced.contains(name);
        let found = Vec::from_iter(columns.iter().map(|column| &column.0).filter(is_untouched).cloned());
        (!found.is_empty()).then(|| self.pick(&found))
    }

    fn condition(&mut self, ours: &Columns, theirs: &Columns) -> Option<Expr> {
        let mut tests = Vec::new();
        for _ in 0..self.rng.u32(1..3) {
            let mut operands = [self.operand("left", ours)?, self.operand("right", theirs)?];
            self.rng.shuffle(&mut operands);
            let [first, second] = operands.map(Box::new);
            tests.push(Expr::Infix(first, self.pick(&["<", ">=", ">=", "is distinct from"]), second));
        }
        let op = self.pick(&["and", "and", "and", "or"]);
        tests.into_iter().reduce(|one, other| Expr::Infix(one.into(), op, other.into()))
    }

    fn operand(&mut self, side: &str, columns: &Columns) -> Option<Expr> {
        let name = self.untouched(&["id", "x", "f", "d", "n"], columns)?;
        let column = Expr::Name(format!("{side}.{name}"));
        let shift = Expr::Literal(Val::Int(self.rng.i64(1..4)));
        Some(if name == "id" {
            Expr::Infix(column.into(), self.pick(&["+", "-"]), shift.into())
        } else {
            column
        })
    }

    fn within(&mut self, ours: &Columns, theirs: &Columns) -> Option<Within> {
        let (left, right) = (self.untouched(&["id", "n"], ours)?, self.untouched(&["id", "n", "x"], theirs)?);
        Some(Within { left, right, before: self.rng.i64(0..3), after: self.rng.i64(0..3) })
    }
}
