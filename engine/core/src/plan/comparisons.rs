//! Comparisons with columns whose types are known, by declaration or from a source.
//!
//! Text takes the column's type if it fits, so `zip = '98101'` finds the int. Two types that can never be equal are an
//! error, and not a condition that is silently false in every row.

use tallyflow_operators::expr::{Comparison, Expr, Function, Kind, Op};
use tallyflow_operators::value::{Datum, SortKey, convert};

use super::flow::Flow;
use super::{Shape, Slot};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::Text;
use crate::front::expression::Parsed;

/// Values of different families are never equal. A family goes by the widest of its types.
fn family(kind: Kind) -> Option<Type> {
    match kind {
        Kind::Null | Kind::ANY => None,
        Kind::Number | Kind::Of(Type::Int | Type::Decimal(_)) => Some(Type::Float),
        Kind::Of(Type::Date) => Some(Type::Timestamp),
        Kind::Of(ty) => Some(ty),
    }
}

/// Whether no value of one kind can equal any of the other.
pub(crate) fn never_equal(one: Kind, other: Kind) -> bool {
    family(one).zip(family(other)).is_some_and(|(one, other)| one != other)
}

/// A kind as a message names it.
pub(crate) fn spelt(kind: Kind) -> String {
    if kind == Kind::Number { "numeric".into() } else { kind.type_of().to_string() }
}

impl Shape {
    /// The value that some text is taken for beside a column or an expression, if that is not just text.
    pub fn typed_like(&self, text: &str, other: &Expr) -> Option<Datum<'static>> {
        // A column with an inferred type takes text as a write to it does, even once it has values of other types too.
        if let Expr::Column(slot) = other
            && let Some(usual) = self.traits[*slot].usual
        {
            return convert::in_family(text, usual).filter(|_| !convert::is_code(text));
        }
        match self.kind_of_columns(other) {
            Kind::Number => convert::in_family(text, Type::Int),
            kind => convert::in_family(text, kind.type_of()),
        }
    }

    /// The kind of an expression's values, if that follows from the types of the columns that it reads.
    fn kind_of_columns(&self, expr: &Expr) -> Kind {
        if let Expr::Column(slot) = expr {
            return self.kind_of_column(*slot);
        }
        let reads_any = expr.columns().chain(expr.scalars()).next().is_some();
        let are_known = expr.columns().all(|slot| self.kind_of_column(slot) != Kind::ANY);
        if reads_any && are_known { expr.kind(self.apparently()) } else { Kind::ANY }
    }

    /// A slot's apparent kind. What is only computed from values of no type has none, even if it must be a number.
    pub fn kind_of_column(&self, slot: Slot) -> Kind {
        match self.apparent.get(slot) {
            Some(Kind::Number) if self.traits[slot].usual.is_none() => Kind::ANY,
            Some(kind) => *kind,
            None => Kind::Null,
        }
    }

    /// Whether each of these columns has times, wherever its values could be those.
    pub fn have_times(&self, names: &[Text]) -> Vec<bool> {
        let slots = names.iter().map(|name| self.columns[self.find(&name.value)?].slot());
        slots.map(|slot| slot.is_some_and(|slot| self.has_times(slot))).collect()
    }

    fn has_times(&self, slot: Slot) -> bool {
        family(self.traits[slot].usual.map_or(self.apparent[slot], Kind::Of)) == Some(Type::Timestamp)
    }
}

impl Flow<'_> {
    /// Gives the literals in an expression's comparisons their types, and fails the view if one can never hold.
    /// `parsed` is the expression before its names were bound.
    pub(super) fn type_comparisons(&mut self, expr: &mut Expr, parsed: &Parsed) {
        self.type_within(expr, &parsed.expr, parsed);
    }

    fn type_within(&mut self, expr: &mut Expr, unbound: &Expr, parsed: &Parsed) {
        let (Expr::Call(op, operands), Expr::Call(_, written)) = (expr, unbound) else { return };
        for (operand, written) in operands.iter_mut().zip(written) {
            self.type_within(operand, written, parsed);
        }
        // Each compares its first operand with some of the others.
        let (others, is_equality) = match op {
            Op::Compare(comparison) => {
                (Vec::from([1]), matches!(comparison, Comparison::Equal | Comparison::NotEqual))
            }
            Op::Between => (Vec::from([1, 2]), false),
            Op::Apply(Function::IsDistinct | Function::NullIf) => (Vec::from([1]), true),
            Op::In => (Vec::from_iter(1..operands.len()), true),
            Op::Switch => (Vec::from_iter((1..operands.len() - 1).step_by(2)), true),
            _ => return,
        };
        for other in others {
            for (literal, column) in [(other, 0), (0, other)] {
                if let Some(Datum::Text(text)) = operands[literal].as_literal()
                    && let Some(value) = self.shape.typed_like(text, &operands[column])
                {
                    operands[literal] = Expr::literal(value);
                }
            }
            // Ordering values of different families is already an error, in each row.
            if is_equality {
                let sides = [0, other].map(|at| (&operands[at], parsed.name_of(&written[at])));
                self.require_may_be_equal(sides);
            }
        }
    }

    /// Each side is an expression, and its name if it is a column.
    fn require_may_be_equal(&mut self, sides: [(&Expr, Option<&Text>); 2]) {
        let known = sides.map(|(side, _)| self.shape.kind_of_columns(side));
        let kinds = [0, 1].map(|at| sides[at].0.as_literal().map_or(known[at], Kind::of));
        // ISO text is read as a time wherever one is needed, so a column of it may equal a time.
        let may_be_iso =
            known.contains(&Kind::Of(Type::Text)) && kinds.map(family).contains(&Some(Type::Timestamp));
        if known == [Kind::ANY; 2] || may_be_iso || !never_equal(kinds[0], kinds[1]) {
            return;
        }
        let [left, right] = [0, 1].map(|at| match (sides[at].0.as_literal(), sides[at].1) {
            (Some(value), _) => format!("`{:.60}` is {}", value.to_string(), spelt(kinds[at])),
            (None, Some(name)) => format!("`{}` is {}", name.value, spelt(kinds[at])),
            (None, None) => format!("one side is {}", spelt(kinds[at])),
        });
        let message = format!("{left} and {right}, so they can never be equal; `cast` one of them first");
        self.fail_with_data(&Error::new(Code::WrongType, message));
    }

    /// The keys of one side of a join. Where the other side has times and this one no type, its ISO text is read as a time.
    pub(super) fn join_keys(&mut self, names: &[Text], meet_times: &[bool]) -> Result<Vec<SortKey>> {
        let mut keys = self.partition_keys(names)?;
        for ((key, name), meets_times) in keys.iter_mut().zip(names).zip(meet_times) {
            if *meets_times
                && self.shape.apparent[key.column] == Kind::ANY
                && !self.shape.has_times(key.column)
            {
                let value = Expr::Column(key.column);
                let time = Expr::apply(Function::TryCast(Type::Timestamp), [value.clone()]);
                key.column = self.slot_for(Expr::call(Op::Coalesce, [time, value]), &name.value);
            }
        }
        Ok(keys)
    }

    /// Requires that two columns of a join can match. `left` is a slot of the rows so far, and `right` one of `theirs`.
    ///
    /// Declared types are refused. Inferred ones come with the data and may yet change, so they only fail the view.
    pub(super) fn require_comparable(
        &mut self,
        names: [&Text; 2],
        left: usize,
        right: usize,
        theirs: &Shape,
    ) -> Result<()> {
        let mismatch = |kinds: [Kind; 2]| {
            never_equal(kinds[0], kinds[1]).then(|| {
                let [ours, theirs] = kinds.map(spelt);
                let [left, right] = names.map(|name| &name.value);
                let message =
                    format!("`{left}` is {ours} and `{right}` is {theirs}, so they can never match; `cast` one of them first");
                Error::new(Code::WrongType, message).at(&names[0].span)
            })
        };
        if let Some(error) =
            mismatch([self.shape.kinds[left], theirs.kinds[right]].map(|kind| Kind::Of(kind.type_of())))
        {
            return Err(error);
        }
        if let Some(error) = mismatch([self.shape.kind_of_column(left), theirs.kind_of_column(right)]) {
            self.fail_with_data(&error);
        }
        Ok(())
    }
}
