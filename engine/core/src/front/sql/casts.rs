//! Casts, and SQL's names for types.

use sqlparser::ast::{self, ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use tallyflow_operators::expr::{Expr, Function, Kind, Op};
use tallyflow_operators::value::{Datum, Type};

use super::aggregates::array_of;
use super::binder::Binder;
use super::exprs::{built_in, int, is_constant, text_of};
use super::refusals::{invalid, unsupported};
use crate::data::Result;
use crate::front::expression::{array_literal, is_wall_clock, type_named};
use crate::logical::SqlType;

/// A type, as far as it decides what a cast does.
pub(super) enum Target<'t> {
    Plain(Type),
    /// Text, with at most so many characters.
    Text(Option<u64>),
    /// A decimal with whatever places its value has.
    Numeric,
    Array(&'t DataType),
}

pub(super) fn target(written: &ast::DataType) -> Result<Target<'_>> {
    use DataType::*;
    let decimal = |places: i64| {
        let ty = Type::parse(&format!("decimal({places})"));
        ty.map(Target::Plain).ok_or_else(|| invalid("a numeric has from 0 to 38 digits after its point"))
    };
    Ok(match written {
        Numeric(sizes) | Decimal(sizes) | Dec(sizes) => match sizes {
            ExactNumberInfo::None => Target::Numeric,
            ExactNumberInfo::Precision(_) => decimal(0)?,
            ExactNumberInfo::PrecisionAndScale(_, places) => decimal(*places)?,
        },
        Text | Varchar(None) | CharacterVarying(None) => Target::Text(None),
        Char(None) | Character(None) => Target::Text(Some(1)),
        Varchar(Some(size)) | CharacterVarying(Some(size)) | Char(Some(size)) | Character(Some(size))
            if let CharacterLength::IntegerLength { length, .. } = size =>
        {
            Target::Text(Some(*length))
        }
        Float(_) => Target::Plain(Type::Float),
        Timestamp(Some(6), TimezoneInfo::None | TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            Target::Plain(Type::Timestamp)
        }
        Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            Target::Array(element)
        }
        _ => {
            let refuse =
                |_| unsupported(format_args!("the type `{:.60}`", written.to_string().to_lowercase()));
            Target::Plain(type_named(written).map_err(refuse)?)
        }
    })
}

impl Binder<'_> {
    pub fn cast(&mut self, mut value: Expr, written: &ast::DataType) -> Result<Expr> {
        let is_constant_text = text_of(&value).is_some();
        let cast = match target(written)? {
            Target::Plain(Type::Json) => built_in("::jsonb", [value]),
            Target::Plain(Type::Timestamp) if !is_constant(&value) => {
                let has_zone = self.columns.sql_type(&value) != Some(SqlType::WallClock);
                if !has_zone || value.kind(self.columns.known()) != Kind::TIMESTAMP {
                    value = Expr::apply(Function::Cast(Type::Timestamp), [value]);
                }
                if is_wall_clock(written) { built_in("::timestamp", [value]) } else { value }
            }
            Target::Plain(ty) if value.kind(self.columns.known()) == Kind::Of(ty) && ty != Type::Int => value,
            Target::Plain(ty) => Expr::apply(Function::Cast(ty), [value]),
            Target::Numeric => built_in("::numeric", [value]),
            Target::Text(most) => {
                if value.kind(self.columns.known()) != Kind::TEXT {
                    value = built_in("::text", [value]);
                }
                match most {
                    Some(most) => built_in("left", [value, int(most.min(u32::MAX.into()) as usize)]),
                    None => value,
                }
            }
            Target::Array(element) => {
                self.read_as_array(&mut value, Kind::ANY)?;
                match value {
                    Expr::Call(op, elements) if op == Op::built_in("array") => {
                        let elements = elements.into_iter().map(|value| self.cast(value, element));
                        Expr::call(op, elements.collect::<Result<Vec<_>>>()?)
                    }
                    list => match target(element)? {
                        Target::Plain(ty) => array_of(list, Kind::Of(ty)),
                        Target::Text(_) => array_of(list, Kind::TEXT),
                        _ => array_of(list, Kind::ANY),
                    },
                }
            }
        };
        if is_constant_text {
            self.value_of(&cast, "a cast")?;
        }
        Ok(self.folded(cast))
    }

    /// If a value is constant text such as `'{1,2}'`, makes it the array that it spells, with elements of a kind.
    pub fn read_as_array(&mut self, value: &mut Expr, kind: Kind) -> Result<()> {
        let Some(text) = text_of(value) else { return Ok(()) };
        let read = |element: Option<String>| match element {
            Some(text) => self.read_as(&text, kind),
            None => Ok(Expr::literal(Datum::Null)),
        };
        *value = built_in("array", array_literal(text)?.into_iter().map(read).collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}
