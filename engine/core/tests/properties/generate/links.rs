//! Random joins, lookups, related rows and unions.

use super::{Columns, Generator, Holds};
use crate::relations::{AsOf, How, Link};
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
                return Link { dataset, on: Vec::new(), filter: None, how: How::Union, as_of: None };
            }
            1..=3 => {
                let how = How::Related {
                    aggs: self.aggs(&theirs, columns),
                    is_lazy: !self.one_in(3) && !self.has_stream,
                };
                return Link { dataset, on, filter, how, as_of: None };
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
        Link { dataset, on, filter, how: How::Join { mode, is_lookup, select, prefix }, as_of }
    }
}
