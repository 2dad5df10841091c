//! What is known of each column of a plan before any row is seen.

use tallyflow_operators::expr::{Expr, Function, Kind, Kinds, Op};
use tallyflow_operators::value::{Datum, Timestamp, convert};

use super::sql_type::{self, SqlType};
use super::timeline::Time;
use crate::data::{Name, Type};

/// A position in [`Columns`]. An `Expr::Column` in a logical plan holds one.
pub(crate) type ColumnId = usize;

/// Every column that a plan has at any point, with a name or hidden. None is ever removed, so an id never moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    /// What `explain` calls each.
    pub labels: Vec<Name>,
    /// The kind that each is certain to have.
    pub kinds: Vec<Kind>,
    /// The same, but going by inferred types too. Those may have been widened over older values, so operators must not
    /// rely on these. They are what readers are shown, and what comparisons are checked by.
    pub apparent: Vec<Kind>,
    pub traits: Vec<Traits>,
}

/// What stays with a column's values through renames, copies, group keys and joins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traits {
    /// Their intrinsic order, as the function that gives what a value sorts by.
    pub order: Option<Function>,
    /// The type that they have wherever it could hold them, even if the column's kind does not say so.
    pub usual: Option<Type>,
    /// If they are timestamps that are written as counts since 1970, the unit of those: `10^-places` seconds.
    pub epoch_places: Option<u8>,
    /// How they follow from a time that has a watermark, if they do.
    pub time: Option<Time>,
    /// Whether they follow from a sheet's totals alone, and so are the same in each of its rows.
    pub is_scalar: bool,
    /// If they are the starts of sessions, the microseconds of a pause that ends one.
    pub session_gap: Option<i64>,
    pub sql_type: Option<SqlType>,
}

impl Traits {
    /// Those of a column that has the values of both.
    pub fn or(&self, other: &Traits) -> Traits {
        Traits {
            order: self.order.clone().or(other.order.clone()),
            usual: self.usual.or(other.usual),
            epoch_places: self.epoch_places.or(other.epoch_places),
            time: None,
            is_scalar: false,
            session_gap: None,
            sql_type: self.sql_type.or(other.sql_type),
        }
    }
}

impl Columns {
    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn known(&self) -> Kinds<'_> {
        Kinds { columns: &self.kinds, scalars: &[] }
    }

    pub fn apparently(&self) -> Kinds<'_> {
        Kinds { columns: &self.apparent, scalars: &[] }
    }

    /// Adds a column with a certain kind and an apparent one.
    pub fn add_both(&mut self, label: &str, kind: Kind, apparent: Kind) -> ColumnId {
        self.labels.push(label.into());
        self.kinds.push(kind);
        self.apparent.push(apparent);
        self.traits.push(Traits::default());
        self.len() - 1
    }

    pub fn add(&mut self, label: &str, kind: Kind) -> ColumnId {
        self.add_both(label, kind, kind)
    }

    /// Adds a column for the values of an expression over the others.
    pub fn add_for(&mut self, label: &str, expr: &Expr) -> ColumnId {
        let column = self.add_both(label, expr.kind(self.known()), expr.kind(self.apparently()));
        self.traits[column].sql_type = self.sql_type(expr);
        column
    }

    pub fn sql_type(&self, expr: &Expr) -> Option<SqlType> {
        sql_type::of(expr, self.apparently(), &|column| self.traits[column].sql_type)
    }

    /// Adds a column for the values of another.
    pub fn add_like(&mut self, column: ColumnId) -> ColumnId {
        let label = self.labels[column].clone();
        let copy = self.add_both(&label, self.kinds[column], self.apparent[column]);
        self.traits[copy] = self.traits[column].clone();
        copy
    }

    /// Adds these columns of another plan, in order.
    pub fn import(&mut self, other: &Columns, columns: impl IntoIterator<Item = ColumnId>) {
        for column in columns {
            self.labels.push(other.labels[column].clone());
            self.kinds.push(other.kinds[column]);
            self.apparent.push(other.apparent[column]);
            self.traits.push(other.traits[column].clone());
        }
    }

    /// The value that some text is taken for beside a column or an expression, if that is not just text.
    pub fn typed_like(&self, text: &str, other: &Expr) -> Option<Datum<'static>> {
        // A column with an inferred type takes text as a write to it does, even once it has values of other types too.
        if let Expr::Column(column) = other
            && let Some(usual) = self.traits[*column].usual
        {
            return convert::in_family(text, usual).filter(|_| !convert::is_code(text));
        }
        match self.compared_kind(other) {
            Kind::Number => convert::in_family(text, Type::Int),
            kind => convert::in_family(text, kind.type_of()),
        }
    }

    /// The kind of an expression's values, if that follows from the types of the columns that it reads.
    pub fn compared_kind(&self, expr: &Expr) -> Kind {
        if let Expr::Column(column) = expr {
            return self.kind_of_column(*column);
        }
        let reads_any = expr.columns().next().is_some();
        let are_known = expr.columns().all(|column| self.kind_of_column(column) != Kind::ANY);
        if reads_any && are_known { expr.kind(self.apparently()) } else { Kind::ANY }
    }

    /// A column's apparent kind. What is only computed from values of no type has none, even if it must be a number.
    pub fn kind_of_column(&self, column: ColumnId) -> Kind {
        match self.apparent[column] {
            Kind::Number if self.traits[column].usual.is_none() => Kind::ANY,
            kind => kind,
        }
    }

    /// What a join's key must be to meet another, if not just itself: beside times, ISO text of no type is read as one.
    pub fn key_to_meet(&self, ours: ColumnId, theirs: ColumnId) -> Option<Expr> {
        let has_no_type = self.apparent[ours] == Kind::ANY && !self.has_times(ours);
        let time = Expr::apply(Function::TryCast(Type::Timestamp), [Expr::Column(ours)]);
        (has_no_type && self.has_times(theirs)).then(|| Expr::call(Op::Coalesce, [time, Expr::Column(ours)]))
    }

    /// Whether the values of a column that equal a constant all have its key. A time also equals the ISO text for it.
    pub fn has_one_key_for(&self, column: ColumnId, value: Datum<'_>) -> bool {
        let is_time = value.as_instant().is_some()
            || matches!(value, Datum::Text(text) if Timestamp::parse(text).is_some());
        !is_time || family(self.apparent[column]) == family(Kind::of(value))
    }

    /// Adds a column for the values of a union's two sides.
    pub fn add_for_both(&mut self, label: &str, sources: [Option<ColumnId>; 2]) -> ColumnId {
        let column = self.add(label, Kind::Null);
        for source in sources.into_iter().flatten() {
            self.kinds[column] = self.kinds[column].or(self.kinds[source]);
            self.apparent[column] = self.apparent[column].or(self.apparent[source]);
            self.traits[column] = self.traits[column].or(&self.traits[source]);
        }
        column
    }

    /// Whether a column has times, wherever its values could be those.
    pub fn has_times(&self, column: ColumnId) -> bool {
        let kind = self.traits[column].usual.map_or(self.apparent[column], Kind::Of);
        family(kind) == Some(Type::Timestamp)
    }
}

/// Values of different families are never equal. A family goes by the widest of its types.
pub(crate) fn family(kind: Kind) -> Option<Type> {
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
