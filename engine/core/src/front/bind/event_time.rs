//! Binds the stages that group rows by nearness in time: `hop`, `session`, and `distinct` with `within`.

use tallyflow_operators::expr::{self, Expr, Function, Kind, Zone};
use tallyflow_operators::value::{Datum, SortKey};

use super::binder::Binder;
use super::rows::Elements;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Hopping, Repeats, Session};
use crate::front::text::Text;
use crate::logical::{Carried, Cell, ColumnId, Op, spelt};

impl Binder<'_> {
    pub(super) fn hop(&mut self, Hopping { field, name, windows }: &Hopping) -> Result<()> {
        let time = self.time_column(field)?;
        let list =
            self.column_for(Expr::apply(Function::Hop(windows.clone()), [Expr::Column(time)]), &name.value);
        let mut start = self.columns.add(&name.value, Kind::TIMESTAMP);
        self.for_each_element(list, start, Elements::Set);
        if self.columns.apparent[time] == Kind::DATE && windows.starts().is_whole_days() {
            start =
                self.column_for(Expr::apply(Function::Cast(Type::Date), [Expr::Column(start)]), &name.value);
        }
        self.heading_mut().set(&name.value, start);
        Ok(())
    }

    pub(super) fn session(&mut self, Session { field, name, partition, gap }: &Session) -> Result<()> {
        let partition = self.columns_of(partition)?;
        let time = self.time_column(field)?;
        let site = self.site(Some(&name.value));
        let carried = Carried::session(time, *gap, site, &mut self.columns);
        let start = carried.formulas[0].column;
        self.columns.labels[start] = name.value.as_str().into();
        self.push_carried(carried, partition, &[SortKey::ascending(time)]);
        self.heading_mut().set(&name.value, start);
        Ok(())
    }

    pub(super) fn distinct_within(&mut self, Repeats { by, field, within }: &Repeats) -> Result<()> {
        if by.is_none() && !self.heading().is_fixed {
            self.names = None;
        }
        let all_others = || self.column_names().into_iter().filter(|name| name != field).collect();
        let partition = self.columns_of(&by.clone().unwrap_or_else(all_others))?;
        let time = self.time_column(field)?;
        let (mut carried, is_near) = Carried::near(time, *within, &mut self.columns);
        let is_new = self.columns.add("is new", Kind::BOOL);
        let [no, yes] = [false, true].map(|truth| Expr::literal(Datum::Bool(truth)));
        let expr = Expr::call(expr::Op::Case, [is_near, no, yes]);
        carried.formulas.push(Cell { column: is_new, expr, site: self.site(None) });
        self.push_carried(carried, partition, &[SortKey::ascending(time)]);
        self.push(Op::Filter(Expr::Column(is_new)), None);
        Ok(())
    }

    /// The column of a name's values as times. ISO text is read as one.
    pub(super) fn time_column(&mut self, name: &Text) -> Result<ColumnId> {
        let column = self.column(name)?;
        let op = self.current.op;
        let as_time = Expr::apply(Function::Clock(Zone::default(), op.into()), [Expr::Column(column)]);
        match (self.columns.kinds[column], self.columns.apparent[column]) {
            (_, Kind::Null | Kind::DATE | Kind::TIMESTAMP) => Ok(column),
            (Kind::ANY | Kind::TEXT, _) => Ok(self.helper_for(as_time, &name.value)),
            (kind, _) => {
                let message = format!("`{}` is {}, but `{op}` needs a time", name.value, spelt(kind));
                Err(Error::new(Code::WrongType, message).at(&name.span))
            }
        }
    }
}
