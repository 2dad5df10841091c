//! Binds the `window` stage: its keys, and the checks of its inputs.

mod functions;

use tallyflow_operators::expr::{Expr, Function, Kind, Need, Zone};
use tallyflow_operators::value::SortKey;

use self::functions::Functions;
use super::aggregate::only_if;
use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{self, SortBy};
use crate::front::expression::Parsed;
use crate::logical::{ColumnId, Op, Step, Window, total_order};

impl Binder<'_> {
    pub(super) fn window(&mut self, written: &document::Window) -> Result<()> {
        self.current.formula = Some(written.name.value.clone());
        let partition = self.columns_of(&written.partition)?;
        let keys = self.window_order(written)?;
        // Its `field` and then its `base`, so far as it has them.
        let mut inputs =
            self.columns_of(written.names().skip(written.partition.len() + written.order.len()))?;
        if let Some(filter) = &written.filter {
            let condition = self.bind(&Parsed::condition(filter, self.language)?)?;
            let value = inputs.first().map_or(Expr::literal(true.into()), |field| Expr::Column(*field));
            inputs = vec![self.column_for(only_if(condition, value), &written.name.value)];
        }
        if self.skips_errors {
            self.check_rows_for(written, &keys, &inputs)?;
        }

        self.note_that_rows_change();
        let site = self.site(None);
        let order = total_order(&keys, &self.heading().order);
        let mut window = Window { partition, order, peers: keys.len(), columns: Vec::new() };
        let column = Functions { binder: self, window: &mut window, written }.bind(&inputs)?;

        if !window.columns.is_empty() {
            self.rows.rel.steps.push(Step::new(Op::Window(window), site));
        }
        self.heading_mut().set(&written.name.value, column);
        Ok(())
    }

    /// Adds steps that fail for each row whose keys or inputs the window could not take, so that it never sees those.
    fn check_rows_for(
        &mut self,
        window: &document::Window,
        keys: &[SortKey],
        inputs: &[ColumnId],
    ) -> Result<()> {
        let mut checks = Vec::new();
        if let Some(key) = keys.first().filter(|_| window.measures_numbers()) {
            checks.push(self.required(key.column, Some(Need::Numbers), "range"));
        }
        for input in inputs {
            checks.push(self.required(*input, functions::need(self, window)?, &window.function.value));
        }
        for check in checks {
            self.column_for(check, &window.name.value);
        }
        Ok(())
    }

    /// The columns that a window's peers agree on, which may take steps to compute.
    fn window_order(&mut self, window: &document::Window) -> Result<Vec<SortKey>> {
        let keys = self.sort_keys(&window.order)?;
        let kind = keys.first().map_or(Kind::Null, |key| self.columns.kinds[key.column]);
        let is_time = matches!(kind, Kind::Of(Type::Date | Type::Timestamp));
        let wanted = match kind {
            Kind::Null | Kind::Number | Kind::ANY => None,
            Kind::Of(Type::Text) if window.measures_time() => None,
            _ if window.measures_time() && !is_time => Some("a duration, so it must be a time"),
            _ if window.measures_numbers() && is_time => {
                Some("a number, but a time needs a duration such as `1d`")
            }
            _ if window.measures_numbers() && !kind.is_number() => Some("a number, so it must be one"),
            _ => None,
        };
        if let (Some(wanted), Some(SortBy { field: name, .. })) = (wanted, window.order.first()) {
            let message = format!("`{}` is measured by {wanted}", name.value);
            return Err(Error::new(Code::WrongType, message).at(&name.span));
        }

        // The one sort key is read on a clock if it may be text, or has to be moved to a zone.
        let clock = window.zone.clone().or_else(|| (window.measures_time() && !is_time).then(Zone::default));
        Ok(match (&keys[..], clock) {
            (&[key], Some(zone)) => {
                let time = Expr::apply(Function::Clock(zone, "duration".into()), [Expr::Column(key.column)]);
                let column = self.helper_for(time, &window.name.value);
                self.columns.labels[column] = format!("time of {}", self.columns.labels[key.column]).into();
                vec![SortKey { column, ..key }]
            }
            _ if window.measures_time() => keys,
            _ => self.intrinsic(&keys),
        })
    }

    /// A column's values, where they are as `operation` needs them.
    pub(super) fn required(&self, column: ColumnId, need: Option<Need>, operation: &str) -> Expr {
        match need.filter(|need| !need.is_met_by(self.columns.kinds[column])) {
            Some(need) => Expr::apply(Function::Require(need, operation.into()), [Expr::Column(column)]),
            None => Expr::Column(column),
        }
    }
}
