//! Numbers as they are written, in a document or in an expression.

use tallyflow_operators::value::Datum;

use crate::data::Decimal;

/// A number with an exponent is a float, and one with a point or past 64 bits a decimal.
pub(super) fn number_literal(text: &str) -> Option<Datum<'static>> {
    if text.contains(['e', 'E']) {
        return text.parse().ok().filter(|float: &f64| float.is_finite()).map(Datum::Float);
    }
    text.parse().ok().map(Datum::Int).or_else(|| Decimal::parse(text).map(Datum::Decimal))
}
