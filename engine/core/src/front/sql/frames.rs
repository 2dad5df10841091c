//! Binds what follows `over`: a window's keys and its frame.

use sqlparser::ast::{self, Ident, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowType};
use tallyflow_operators::expr::{self, Expr, Function, Kind, Need, Zone};
use tallyflow_operators::ops::window::{Bound, Distance, End, Exclusion, Extent, Frame};
use tallyflow_operators::value::{Datum, Interval, interval};

use super::binder::Binder;
use super::level::{OrderKey, WindowCall};
use super::refusals::invalid;
use crate::data::{Code, Error, Result};
use crate::front::syntax::{EXCLUSION, folded};

/// A window as it is written, with all that it takes from those that it names.
#[derive(Default)]
struct Written<'t> {
    partition: &'t [ast::Expr],
    order: &'t [ast::OrderByExpr],
    frame: Option<&'t ast::WindowFrame>,
    exclusion: Option<Exclusion>,
}

impl<'t> Binder<'t> {
    /// A call that has a window's keys and no function yet, and the rows of its frame.
    pub fn window(&mut self, over: &'t WindowType) -> Result<(WindowCall, Extent)> {
        let named = self.level().named_windows;
        let written = match over {
            WindowType::NamedWindow(name) => self.named_window(name, named)?,
            WindowType::WindowSpec(window) => self.written_window(window, named)?,
        };
        let partition = self.exprs(written.partition)?;
        let mut order = self.order_keys(written.order)?;
        let mut extent = match (written.frame, written.exclusion) {
            (Some(frame), _) => self.frame(frame, &mut order)?,
            (None, Some(_)) => return Err(invalid("`exclude` must follow a frame")),
            (None, None) => Frame { preceding: End::Unbounded, following: End::Peers }.into(),
        };
        extent.exclusion = written.exclusion.unwrap_or(Exclusion::Nothing);
        // Without an order, all the rows are peers.
        if order.is_empty() && extent == (Frame { preceding: End::Unbounded, following: End::Peers }).into() {
            extent = Frame::WHOLE.into();
        }
        Ok((WindowCall { partition, order, parts: Vec::new() }, extent))
    }

    /// Each of the `named` windows can name only those before it.
    fn named_window(&mut self, name: &Ident, named: &'t [ast::NamedWindowDefinition]) -> Result<Written<'t>> {
        let Some(at) = named.iter().position(|window| folded(&window.0) == folded(name)) else {
            let known = named.iter().map(|window| &*window.0.value);
            return Err(
                Error::unknown(Code::InvalidParameter, "window", &name.value, known).at(&self.place(name))
            );
        };
        self.deeper(|binder| match &named[at].1 {
            NamedWindowExpr::NamedWindow(other) => binder.named_window(other, &named[..at]),
            NamedWindowExpr::WindowSpec(window) => binder.written_window(window, &named[..at]),
        })
    }

    fn written_window(
        &mut self,
        window: &'t ast::WindowSpec,
        named: &'t [ast::NamedWindowDefinition],
    ) -> Result<Written<'t>> {
        let exclusion = window.partition_by.first().and_then(exclusion);
        let own = Written {
            partition: &window.partition_by[usize::from(exclusion.is_some())..],
            order: &window.order_by,
            frame: window.window_frame.as_ref(),
            exclusion,
        };
        let Some(name) = &window.window_name else { return Ok(own) };
        let base = self.named_window(name, named)?;
        if !own.partition.is_empty()
            || base.frame.is_some()
            || !(own.order.is_empty() || base.order.is_empty())
        {
            let message = format!(
                "a window that starts from `{}` can only add an order or a frame that that lacks",
                name.value
            );
            return Err(invalid(message).at(&self.place(name)));
        }
        Ok(Written {
            partition: base.partition,
            order: if own.order.is_empty() { base.order } else { own.order },
            ..own
        })
    }

    fn frame(&mut self, frame: &'t ast::WindowFrame, order: &mut [OrderKey]) -> Result<Extent> {
        use WindowFrameBound::*;
        let last = frame.end_bound.as_ref().unwrap_or(&CurrentRow);
        if matches!(
            (&frame.start_bound, last),
            (Following(None), _)
                | (_, Preceding(None))
                | (Following(_), CurrentRow)
                | (Following(_) | CurrentRow, Preceding(_))
        ) {
            return Err(invalid(
                format!("a frame cannot run from `{}` to `{last}`", frame.start_bound).to_lowercase(),
            ));
        }
        let mut bound = |written: &'t WindowFrameBound, of_own_row: fn(Distance) -> Bound| {
            let own_row =
                if matches!(frame.units, WindowFrameUnits::Rows) { End::Rows(0) } else { End::Peers };
            Ok(match written {
                CurrentRow => of_own_row(Distance::Plain(own_row)),
                Preceding(size) => Bound::Preceding(self.distance(size.as_deref(), frame.units, order)?),
                Following(size) => Bound::Following(self.distance(size.as_deref(), frame.units, order)?),
            })
        };
        let [start, end]: [Result<Bound>; 2] =
            [bound(&frame.start_bound, Bound::Preceding), bound(last, Bound::Following)];
        Ok(Extent { start: start?, end: end?, exclusion: Exclusion::Nothing })
    }

    fn distance(
        &mut self,
        size: Option<&'t ast::Expr>,
        units: WindowFrameUnits,
        order: &mut [OrderKey],
    ) -> Result<Distance> {
        const WHAT: &str = "a frame's size";
        let Some(size) = size else { return Ok(Distance::Plain(End::Unbounded)) };
        let distance = match (units, order) {
            (WindowFrameUnits::Rows, _) => {
                self.count(size, WHAT)?.map(|rows| Distance::Plain(End::Rows(rows)))
            }
            (WindowFrameUnits::Groups, [_, ..]) => self.count(size, WHAT)?.map(Distance::Groups),
            (WindowFrameUnits::Groups, []) => return Err(invalid("a frame of `groups` needs an `order by`")),
            (WindowFrameUnits::Range, [key]) => {
                let size = self.constant(size, WHAT)?;
                self.range(size.get(0), &mut key.value)?
            }
            (WindowFrameUnits::Range, _) => {
                return Err(invalid("a `range` that has a size needs just one key in its `order by`"));
            }
        };
        distance.ok_or_else(|| self.locate(invalid(format!("{WHAT} must be 0 or more")), size))
    }

    /// A distance along a key, which is made fit to be measured so.
    fn range(&mut self, size: Datum<'_>, key: &mut Expr) -> Result<Option<Distance>> {
        let length = match size {
            Datum::Interval(length) => length,
            Datum::Text(text) if !self.kind(key).is_number() => Interval::parse(text).map_err(invalid)?,
            number => {
                *key = self.required(key.clone(), Some(Need::Numbers), "range");
                if let Expr::Call(op @ expr::Op::Apply(Function::Require(..)), operands) = &*key {
                    self.require_possible(op, operands)?;
                }
                let size = number.as_digits().filter(|size| !size.negative);
                return Ok(size.map(|size| {
                    Distance::Plain(if size.significand == 0 { End::Peers } else { End::Number(size) })
                }));
            }
        };
        if ![Kind::DATE, Kind::TIMESTAMP].contains(&key.kind(self.columns.known())) {
            *key = self.typed(
                expr::Op::Apply(Function::Clock(Zone::default(), "range".into())),
                vec![key.clone()],
            )?;
        }
        if length.months() < 0 || length.days() < 0 || length.micros() < 0 {
            return Ok(None);
        }
        Ok(Some(match i64::try_from(interval::length(length)) {
            Ok(0) => Distance::Plain(End::Peers),
            Ok(micros) if length.months() == 0 => Distance::Plain(End::Micros(micros)),
            _ => Distance::Calendar(length),
        }))
    }
}

/// What a partition key says to leave out, if it is the marker of an `exclude`.
fn exclusion(key: &ast::Expr) -> Option<Exclusion> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(marker), .. }) = key else {
        return None;
    };
    Some(match marker.strip_prefix(EXCLUSION)? {
        "current" => Exclusion::CurrentRow,
        "group" => Exclusion::Group,
        "ties" => Exclusion::Ties,
        _ => Exclusion::Nothing,
    })
}
