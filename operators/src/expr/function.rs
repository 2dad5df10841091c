//! Functions of values: which there are, and where each is computed.

use std::cmp::Ordering;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::logic::{ternary, truth, until};
use super::{
    Comparison, Hop, Kind, Native, Need, Part, Pattern, Scratch, Search, Step, Syntax, TimeBucket, Zone,
    bucket, calendar, cast, compare, math, text,
};
use crate::expr::hosted::{Hosted, Scalar};
use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, KeyBuf, Packed, RowBuf, SortKey, Type};

/// A function whose arguments are all evaluated first. Most give null if any argument is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "most are named as in the expression language")]
pub enum Function {
    Not,
    IsNull,
    IsDistinct,
    NullIf,
    Least,
    Greatest,

    Negate,
    Abs,
    Sign,
    Round,
    Trunc,
    Floor,
    Ceil,
    Sqrt,
    Power,
    Exp,
    Ln,
    Log10,

    Lower,
    Upper,
    Length,
    Trim,
    Substr,
    Replace,
    Concat,
    /// `||`.
    Append,
    SplitPart,
    StartsWith,
    EndsWith,
    Contains,
    /// Whether text matches a pattern, which is compiled ahead if it is a constant.
    Matches(Syntax, Option<Pattern>),

    /// Searches text likewise.
    Searches(Search, Option<Pattern>),
    /// The part of a time that the first argument names.
    ExtractNamed,
    Extract(Part),
    /// A time as a zone's clock shows it. Errors blame the operation that it names.
    Clock(Zone, String),
    TimeBucket(TimeBucket),
    /// A list of the starts of the windows that hold a time.
    Hop(Hop),
    /// A value from which these steps are the same as from its argument.
    StepOrigin(Step),
    /// A list of the steps from an origin that lie between two values.
    StepsBetween(Step),
    /// The lower edge of a number's bucket, given the width.
    LowerEdge,
    /// What text sorts by under a list of labels: its place in the list, or else itself, since text follows numbers.
    Place(Arc<IndexSet<String>>),

    Cast(Type),
    TryCast(Type),
    /// A list's element or an object's entry.
    Element,
    /// A list of its arguments, by which they are one key, and one that is never null. It cannot fail.
    Tuple,
    /// Sorts a list of tuples by these of their values, and gives a list of the first value of each.
    InOrder(Vec<SortKey>),
    /// Whether a value compares so with any element of a list.
    Any(Comparison),
    /// One of the [library](super::library) that no plan needs to know more of.
    Native(Native),
    /// Its argument, if that is what the operation that it names needs.
    Require(Need, String),
    /// A host's function. It is given nulls too.
    Hosted(Hosted<Scalar>),
    /// Fails with the fault that [`Fault::pack`] made.
    Raise,
}

impl Function {
    pub(super) fn apply<'a>(
        &self,
        arguments: &[Datum<'a>],
        scratch: &'a Scratch,
    ) -> Result<Datum<'a>, Fault> {
        use Function::*;
        let first = arguments.first().copied().unwrap_or(Datum::Null);
        let named = |name| Arguments { name, values: arguments };
        match self {
            Not => Ok(ternary(truth("not", first)?.map(|truth| !truth))),
            IsNull => Ok(first.is_null().into()),
            IsDistinct => Ok((!compare::equal(first, arguments[1])).into()),
            NullIf => Ok(if compare::equal(first, arguments[1]) { Datum::Null } else { first }),
            Least => extreme(arguments, Ordering::Less),
            Greatest => extreme(arguments, Ordering::Greater),
            Concat => text::concat(arguments, scratch),
            Append => text::append(named("||"), scratch),
            Hosted(function) => scratch.value(&function.run(|function| function(arguments))?),

            Native(function) => function.apply(arguments, scratch),
            Tuple => {
                let mut tuple = RowBuf::default();
                for value in arguments {
                    tuple.push(*value);
                }
                Ok(scratch.packed_list(&tuple))
            }
            Any(comparison) if !arguments[1].is_null() => {
                until(true, named("any").list(1)?.map(|item| comparison.test(first, item)))
            }
            Any(_) => Ok(Datum::Null),
            _ if arguments.iter().any(|argument| argument.is_null()) => Ok(Datum::Null),

            Negate => math::negate(named("-")),
            Abs => math::abs(named("abs")),
            Sign => math::sign(named("sign")),
            Round => math::round(named("round")),
            Trunc => math::trunc(named("trunc")),
            Floor => math::floor(named("floor")),
            Ceil => math::ceil(named("ceil")),
            Sqrt => math::sqrt(named("sqrt")),
            Power => math::power(named("power")),
            Exp => Ok(Datum::Float(libm::exp(named("exp").float(0)?))),
            Ln => math::logarithm(named("ln"), libm::log),
            Log10 => math::logarithm(named("log10"), libm::log10),

            Lower => scratch.text(&named("lower").text(0)?.to_lowercase()),
            Upper => scratch.text(&named("upper").text(0)?.to_uppercase()),
            Length => Ok(Datum::Int(named("length").text(0)?.chars().count() as i64)),
            Trim => text::trim(named("trim")),
            Substr => text::substr(named("substr")),
            Replace => text::replace(named("replace"), scratch),
            SplitPart => text::split_part(named("split_part")),
            StartsWith => {
                named("starts_with").two_texts().map(|(text, start)| text.starts_with(start).into())
            }
            EndsWith => named("ends_with").two_texts().map(|(text, end)| text.ends_with(end).into()),
            Contains => named("contains").two_texts().map(|(text, part)| text.contains(part).into()),
            Matches(syntax, compiled) => text::matches(named(syntax.name()), *syntax, compiled.as_ref()),

            Searches(search, compiled) => search.apply(named(search.name()), compiled.as_ref(), scratch),
            ExtractNamed => calendar::extract(named("extract")),
            Extract(part) => part.of(named(part.name()), 0),
            Clock(zone, operation) => zone.clock(named(operation)),
            TimeBucket(buckets) => buckets.start(named("timeBucket")),
            Hop(hop) => hop.windows(named("hop"), scratch),
            StepOrigin(step) => step.origin(named("fill")),
            StepsBetween(step) => step.between(named("fill"), scratch),
            LowerEdge => bucket::lower_edge(named("bucket")),
            Place(labels) => {
                let place = named("order").text(0).ok().and_then(|text| labels.get_index_of(text));
                Ok(place.map_or(first, |place| Datum::Int(place as i64)))
            }

            Cast(to) => cast::cast(first, *to, scratch),
            TryCast(to) => Ok(cast::cast(first, *to, scratch).unwrap_or(Datum::Null)),
            Element => element(first, arguments[1]),
            InOrder(order) => in_order(named("order by").list(0)?, order, scratch),
            Require(need, _) if need.is_met_by(Kind::Of(first.type_of())) => Ok(first),
            Require(need, operation) => Err(Fault::wrong_type(operation, need.describe(), first)),
            Raise => Err(Fault::unpack(first)),
        }
    }
}

fn extreme<'a>(arguments: &[Datum<'a>], wanted: Ordering) -> Result<Datum<'a>, Fault> {
    let mut values = arguments.iter().copied().filter(|value| !value.is_null());
    let first = values.next().unwrap_or(Datum::Null);
    values
        .try_fold(first, |best, value| Ok(if compare::order(value, best)? == wanted { value } else { best }))
}

fn in_order<'a>(tuples: Packed<'_>, order: &[SortKey], scratch: &'a Scratch) -> Result<Datum<'a>, Fault> {
    let mut keys = KeyBuf::default();
    let mut placed = Vec::new();
    for tuple in tuples {
        let Datum::List(values) = tuple else { unreachable!("the plan has made each a tuple") };
        let values = Vec::from_iter(values);
        placed.push((keys.position_of(&values, order), values[0]));
    }
    placed.sort_by(|left, right| left.0.cmp(&right.0));
    scratch.list(placed.into_iter().map(|(_, value)| value))
}

/// Null when the path leads nowhere, since one row's JSON need not have another's shape.
fn element<'a>(container: Datum<'a>, step: Datum<'_>) -> Result<Datum<'a>, Fault> {
    let found = match (container, step) {
        (Datum::List(mut items), Datum::Int(index)) => index.try_into().ok().and_then(|at| items.nth(at)),
        (Datum::Object(entries), Datum::Text(wanted)) => {
            entries.entries().find_map(|(name, value)| (name == wanted).then_some(value))
        }
        (_, Datum::Int(_) | Datum::Text(_)) => None,
        _ => return Err(Fault::wrong_type("[]", "an int or text", step)),
    };
    Ok(found.unwrap_or(Datum::Null))
}

impl Fault {
    /// Appends the fault to a row as one value, for [`Function::Raise`] to fail with.
    pub fn pack(&self, row: &mut RowBuf) {
        let mut fields = RowBuf::default();
        fields.push(Datum::Int(self.cause() as i64));
        fields.push(Datum::Text(self.message()));
        row.push(Datum::List(Packed::new(fields.as_bytes())));
    }

    /// The fault that was packed as this value.
    pub fn unpack(packed: Datum<'_>) -> Fault {
        if let Datum::List(mut fields) = packed
            && let (Some(Datum::Int(cause)), Some(Datum::Text(message))) = (fields.next(), fields.next())
        {
            return Fault::new(Cause::ALL[cause as usize], message);
        }
        unreachable!("only a packed fault is raised")
    }
}
