//! Binds the stages that work row by row.

use tallyflow_operators::expr::{self, Expr, Function, Kind};
use tallyflow_operators::value::fault::{Cause, Fault};
use tallyflow_operators::value::{Datum, RowBuf};

use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Bucket, Condition, Flatten, Input, Unpivot};
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{ColumnId, FlatMap, Op, Traits};

/// What a list has to give rows for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Elements {
    Listed,
    /// Likewise, but a null or an empty list gives a row too.
    OrNone,
    /// They ascend, and identify their rows in place of an index.
    Set,
}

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
        let element = self.columns.add(&flatten.name.value, Kind::ANY);
        let elements = if flatten.preserve_empty { Elements::OrNone } else { Elements::Listed };
        let index = self.for_each_element(list, element, elements);
        let heading = self.heading_mut();
        heading.set(&flatten.name.value, element);
        if let Some(name) = &flatten.index {
            heading.set(&name.value, index);
        }
        Ok(())
    }

    /// Gives a row for each element of a list, which it has in a column. Returns the column of that one's index.
    pub(super) fn for_each_element(
        &mut self,
        list: ColumnId,
        element: ColumnId,
        elements: Elements,
    ) -> ColumnId {
        let (preserve_empty, is_set) = (elements == Elements::OrNone, elements == Elements::Set);
        let index =
            if is_set { self.columns.add_like(element) } else { self.columns.add("index", Kind::INT) };
        let label = self.columns.labels[list].clone();
        let abridged = self.columns.add(&label, Kind::ANY);
        self.push(Op::FlatMap(FlatMap { list, index, element, abridged, preserve_empty, is_set }), None);
        self.abridged.insert(list, abridged);
        self.heading_mut().identify_also_by(index);
        index
    }

    pub(super) fn unpivot(&mut self, Unpivot { columns, name_as, value_as }: &Unpivot) -> Result<()> {
        let sources = self.columns_of(columns)?;
        let list = self.column_for(
            Expr::apply(Function::Tuple, Vec::from_iter(sources.iter().copied().map(Expr::Column))),
            &value_as.value,
        );
        let value = sources.iter().fold(None, |so_far, source| {
            Some(self.columns.add_for_both(&value_as.value, [so_far, Some(*source)]))
        });
        let value = value.expect("it has a column");
        let index = self.for_each_element(list, value, Elements::Listed);
        let mut names = vec![Expr::Column(index)];
        for (at, column) in (0..).zip(columns) {
            names.extend([Datum::Int(at), Datum::Text(&column.value)].map(Expr::literal));
        }
        names.push(Expr::null());
        let name = self.column_for(Expr::call(expr::Op::Switch, names), &name_as.value);
        let heading = self.heading_mut();
        heading.named.retain(|(name, _)| columns.iter().all(|column| column.value != **name));
        heading.set(&name_as.value, name);
        heading.set(&value_as.value, value);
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
                && self.heading().only_grows
                && let Some(mut time) = self.columns.traits[input].time.clone()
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
