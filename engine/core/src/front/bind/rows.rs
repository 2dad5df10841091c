//! Binds the stages that work row by row.

use tallyflow_operators::expr::{self, Expr, Function, Kind};
use tallyflow_operators::value::fault::{Cause, Fault};
use tallyflow_operators::value::{Datum, RowBuf};

use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Bucket, Condition, Flatten, Input};
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{ColumnId, FlatMap, Op, Traits};

impl Binder<'_> {
    pub(super) fn filter(&mut self, condition: &Condition) -> Result<()> {
        let condition = self.bind(&Parsed::condition(condition, self.language)?)?;
        self.push(Op::Filter(condition), None);
        Ok(())
    }

    pub(super) fn assert(&mut self, condition: &Condition, message: Option<&str>) -> Result<()> {
        let message = match (message, condition) {
            (Some(message), _) => message.into(),
            (None, Condition::Expr(text)) => format!("`{}` is not true", text.value),
            (None, _) => "the condition is not true".into(),
        };
        let mut fault = RowBuf::default();
        Fault::new(Cause::Assertion, message).pack(&mut fault);
        let fail = Expr::apply(Function::Raise, [Expr::Literal(fault.finish())]);

        let condition = self.bind(&Parsed::condition(condition, self.language)?)?;
        let check = Expr::call(expr::Op::Case, [condition, Expr::literal(Datum::Bool(true)), fail]);
        self.push(Op::Filter(check), None);
        Ok(())
    }

    pub(super) fn flatten(&mut self, flatten: &Flatten) -> Result<()> {
        let list = self.column(&flatten.field)?;
        let index = self.columns.add("index", Kind::INT);
        let element = self.columns.add(&flatten.name.value, Kind::ANY);
        let abridged = self.columns.add(&flatten.field.value, Kind::ANY);
        let preserve_empty = flatten.preserve_empty;
        self.push(Op::FlatMap(FlatMap { list, index, element, abridged, preserve_empty }), None);
        self.abridged.insert(list, abridged);

        let heading = self.heading_mut();
        heading.identify_also_by(index);
        heading.set(&flatten.name.value, element);
        if let Some(name) = &flatten.index {
            heading.set(&name.value, index);
        }
        Ok(())
    }

    pub(super) fn project(&mut self, select: &[(Text, Input)]) -> Result<()> {
        let inputs = select.iter().map(|(_, input)| Parsed::input(input, self.language));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut named = Vec::new();
        for ((name, _), parsed) in select.iter().zip(&inputs) {
            named.push((name.value.as_str().into(), self.computed(&name.value, parsed)?));
        }
        let heading = self.heading_mut();
        heading.named = named;
        heading.is_fixed = true;
        Ok(())
    }

    pub(super) fn compute(&mut self, name: &Text, expr: &Text) -> Result<()> {
        let column = self.computed(&name.value, &Parsed::new(expr, self.language)?)?;
        self.heading_mut().set(&name.value, column);
        Ok(())
    }

    /// The column that has the values of the formula called `name`.
    fn computed(&mut self, name: &str, parsed: &Parsed) -> Result<ColumnId> {
        self.current.formula = Some(name.into());
        let expr = self.bind(parsed)?;
        Ok(self.column_for(expr, name))
    }

    pub(super) fn rename(&mut self, pairs: &[(Text, Text)]) -> Result<()> {
        let renamed = self.positions(pairs.iter().map(|(old, _)| old))?;
        let mut displaced = Vec::new();
        for (_, new) in pairs {
            if let Some(at) = self.heading().position(&new.value).filter(|at| !renamed.contains(&Some(*at))) {
                let message =
                    format!("two columns would be called `{}`; drop or rename the other", new.value);
                self.bad_name(Error::new(Code::NameClash, message).at(&new.span))?;
                displaced.push(at);
            }
        }
        for ((_, new), at) in pairs.iter().zip(renamed) {
            let name = new.value.as_str().into();
            match at {
                Some(at) => self.heading_mut().named[at].0 = name,
                // Later stages can still read the new name, so that the one mistake gives one error.
                None => {
                    let nulls = self.column_for(Expr::null(), &new.value);
                    self.heading_mut().named.push((name, nulls));
                }
            }
        }
        self.remove_names(displaced);
        Ok(())
    }

    pub(super) fn drop_columns(&mut self, names: &[Text]) -> Result<()> {
        let positions = self.positions(names)?;
        self.remove_names(positions.into_iter().flatten().collect());
        Ok(())
    }

    /// Where each of some names is in the heading, if it has arrived.
    fn positions<'n>(&mut self, names: impl IntoIterator<Item = &'n Text>) -> Result<Vec<Option<usize>>> {
        let mut positions = Vec::new();
        for name in names {
            self.find(name)?;
            positions.push(self.heading().position(&name.value));
        }
        Ok(positions)
    }

    fn remove_names(&mut self, mut positions: Vec<usize>) {
        positions.sort_unstable();
        positions.dedup();
        for at in positions.into_iter().rev() {
            self.heading_mut().named.remove(at);
        }
    }

    pub(super) fn bucket(&mut self, Bucket { field, name, expr, order }: &Bucket) -> Result<()> {
        let input = self.heading().find(&field.value);
        let column = self.computed(&name.value, &Parsed { expr: expr.clone(), ..Parsed::name(field) })?;
        let mut traits = Traits { order: order.clone(), ..Traits::default() };
        if let Expr::Call(expr::Op::Apply(Function::TimeBucket(buckets)), _) = expr {
            traits.usual = Some(Type::Timestamp);
            if let Some(input) = input
                && let Some(mut time) = self.time_in(input)
            {
                let are_dates = self.columns.kinds[input] == Kind::Of(Type::Date);
                time.buckets.push(if are_dates { buckets.of_dates() } else { buckets.clone() });
                traits.time = Some(time);
            }
        }
        self.columns.traits[column] = traits;
        self.heading_mut().set(&name.value, column);
        Ok(())
    }
}
