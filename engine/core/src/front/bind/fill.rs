//! Binds the `fill` stage. Each row lists the steps that are missing since the row before, and gives a row for each.

use tallyflow_operators::expr::{Expr, Function, Kind, Need, Op, Step};
use tallyflow_operators::value::SortKey;

use super::aggregate::only_if;
use super::binder::Binder;
use super::rows::Elements;
use crate::data::{Code, Error, Result};
use crate::front::document::Fill;
use crate::front::text::Text;
use crate::logical::{self, Carried, Cell, ColumnId, ascending, spelt, total_order};

impl Binder<'_> {
    pub(super) fn fill(&mut self, Fill { field, step, partition: partition_names }: &Fill) -> Result<()> {
        // It reads every column, to blank it.
        if !self.heading().is_fixed {
            self.names = None;
        }
        let partition = self.columns_of(partition_names)?;
        let position = self.position_along(field, step)?;
        let missing = self.missing_steps(position, step, partition.clone());

        // The row itself is the first element, which is null.
        let list =
            self.column_for(Expr::call(Op::built_in("array_prepend"), [Expr::null(), missing]), &field.value);
        let kinds =
            [self.columns.kinds[position], self.columns.apparent[position]].map(|kind| step.kind(kind));
        let filled = self.columns.add_both(&field.value, kinds[0], kinds[1]);
        let (old_identity, old_order) = (self.heading().identity.clone(), self.heading().order.clone());
        self.for_each_element(list, filled, Elements::Listed);

        let either = |own: ColumnId| Expr::call(Op::Coalesce, [Expr::Column(filled), Expr::Column(own)]);
        let place = self.column_for(either(position), &field.value);
        let is_own = Expr::apply(Function::IsNull, [Expr::Column(filled)]);
        for (name, old) in self.heading().named.clone() {
            let new = match &*name {
                name if partition_names.iter().any(|key| key.value == name) => continue,
                name if name != field.value => {
                    self.column_for(only_if(is_own.clone(), Expr::Column(old)), name)
                }
                _ if old == position => place,
                name => self.column_for(either(old), name),
            };
            self.columns.traits[new] = self.columns.traits[old].or(&Default::default());
            self.heading_mut().set(&name, new);
        }

        let mut keys = self.intrinsic(&ascending(&partition));
        keys.push(SortKey::ascending(place));
        if self.is_final {
            self.heading_mut().order = total_order(&keys, &self.heading().order);
            return Ok(());
        }

        // A row of nulls is known by its step alone, whichever row comes after it.
        let mut identity = [&partition[..], &[place]].concat();
        for key in old_order {
            let label = self.columns.labels[key.column].clone();
            let column = self.column_for(only_if(is_own.clone(), Expr::Column(key.column)), &label);
            keys.push(SortKey { column, ..key });
            identity.extend(old_identity.contains(&key.column).then_some(column));
        }
        self.heading_mut().order = total_order(&keys, &ascending(&identity));
        self.heading_mut().identity.clone_from(&identity);
        self.push(logical::Op::Identify(identity), None);
        Ok(())
    }

    /// The column of a field's values as some steps measure them.
    fn position_along(&mut self, field: &Text, step: &Step) -> Result<ColumnId> {
        let column = self.column(field)?;
        let kind = self.columns.kinds[column];
        let every = match step {
            Step::Time(_) if kind == Kind::DATE && step.kind(kind) != kind => "not in whole days",
            Step::Time(_) => return self.time_column(field),
            Step::Number(_) if !kind.is_number() && ![Kind::ANY, Kind::Null].contains(&kind) => {
                "a number; a time needs a duration such as `1d`"
            }
            Step::Number(_) => {
                let number =
                    self.column_for(self.required(column, Some(Need::Numbers), "fill"), &field.value);
                self.columns.apparent[number] = Need::Numbers.narrow(self.columns.apparent[column]);
                return Ok(number);
            }
        };
        let message = format!("`{}` is {}, but `every` is {every}", field.value, spelt(kind));
        Err(Error::new(Code::WrongType, message).at(&field.span))
    }

    /// The list of the steps between a row and the one before. They are counted from the first of its partition.
    fn missing_steps(&mut self, position: ColumnId, step: &Step, partition: Vec<ColumnId>) -> Expr {
        let mut carried = Carried::new(&mut self.columns);
        let origin = self.columns.add("origin", Kind::ANY);
        let before = self.columns.add_like(position);
        let own_origin = Expr::apply(Function::StepOrigin(step.clone()), [Expr::Column(position)]);
        let formulas = [
            (origin, Expr::call(Op::Coalesce, [carried.previous(origin, &mut self.columns), own_origin])),
            (before, carried.previous(position, &mut self.columns)),
        ];
        self.note_that_rows_change();
        for (column, expr) in formulas {
            let site = self.site(None);
            self.sites[site].stands_in = true;
            carried.formulas.push(Cell { column, expr, site });
        }
        self.push_carried(carried, partition, &[SortKey::ascending(position)]);
        self.current.phase += 1;
        Expr::apply(Function::StepsBetween(step.clone()), [origin, before, position].map(Expr::Column))
    }
}
