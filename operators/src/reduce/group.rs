//! One group's accumulators, and the recipe that folds rows into them and reads results out.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::aggregate::{AggregateFn, Power};
use super::multiset::Multiset;
use super::{OnFault, ReduceSpec};
use crate::exact::Moments;
use crate::fault::Fault;
use crate::operator::Failure;
use crate::value::{Datum, Row, RowBuf};

/// The part of a group whose size does not depend on its rows. This is what is arranged.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Accumulators {
    /// The forms in which the key occurs, such as `1` and `1.0`, each with its number of rows.
    forms: SmallVec<[(Row, i64); 1]>,
    moments: SmallVec<[Moments; 1]>,
}

/// The part of a group that grows with its distinct values.
pub(super) type Values = Box<[Multiset]>;

impl Accumulators {
    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// The key as it is shown: of several equal forms, always the same one.
    pub fn key(&self) -> Option<&Row> {
        self.forms.iter().map(|(form, _)| form).min()
    }

    /// Reads a word from each of its cache lines.
    #[inline]
    pub fn warm(&self) -> i64 {
        self.forms.first().map_or(0, |(_, rows)| *rows) + self.moments.first().map_or(0, Moments::count)
    }

    pub fn heap_size(&self) -> usize {
        let inline = if self.moments.spilled() { self.moments.capacity() * size_of::<Moments>() } else { 0 };
        let forms = self.forms.iter().map(|(form, _)| form.heap_size());
        inline + forms.chain(self.moments.iter().map(Moments::heap_size)).sum::<usize>()
    }
}

/// Moments that are kept of a column, or of its distinct values.
struct Tally {
    column: usize,
    distinct: bool,
    power: Power,
}

/// Where an aggregate's result comes from.
enum Source {
    Rows,
    Moments(usize),
    Values(usize),
}

/// How a Reduce folds and reads its groups. Aggregates of one column share their state.
pub(super) struct Recipe {
    pub spec: ReduceSpec,
    /// The columns that are read at all.
    pub columns: Vec<usize>,
    tallies: Vec<Tally>,
    /// The columns whose values are kept.
    kept: Vec<usize>,
    sources: Vec<Source>,
}

impl Recipe {
    pub fn new(spec: ReduceSpec) -> Self {
        let (mut tallies, mut kept) = (Vec::<Tally>::new(), Vec::new());
        let sources = spec.aggregates.iter().map(|aggregate| {
            let Some(column) = aggregate.column else { return Source::Rows };
            let mut keep = || find_or_push(&mut kept, |kept| *kept == column, column);
            let Some(power) = aggregate.function.power() else { return Source::Values(keep()) };
            let distinct = aggregate.distinct;
            if distinct {
                keep();
            }
            let shares = |tally: &Tally| (tally.column, tally.distinct) == (column, distinct);
            let at = find_or_push(&mut tallies, shares, Tally { column, distinct, power });
            tallies[at].power = tallies[at].power.max(power);
            Source::Moments(at)
        });
        let sources = sources.collect();
        let mut columns = spec.keys.clone();
        for column in spec.aggregates.iter().filter_map(|aggregate| aggregate.column) {
            find_or_push(&mut columns, |read| *read == column, column);
        }
        Recipe { spec, columns, tallies, kept, sources }
    }

    pub fn no_accumulators(&self) -> Accumulators {
        Accumulators {
            forms: SmallVec::new(),
            moments: self.tallies.iter().map(|_| Moments::default()).collect(),
        }
    }

    pub fn no_values(&self) -> Values {
        self.kept.iter().map(|_| Multiset::default()).collect()
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    #[inline]
    pub fn fold(
        &self,
        row: &[Datum<'_>],
        diff: i64,
        into: (&mut Accumulators, &mut Values),
        packer: &mut RowBuf,
    ) {
        let (accumulators, values) = into;
        self.count_form(row, diff, &mut accumulators.forms, packer);
        for (tally, moments) in self.tallies.iter().zip(&mut accumulators.moments) {
            if !tally.distinct && !row[tally.column].is_null() {
                tally.update(moments, row[tally.column], diff);
            }
        }
        for (column, values) in self.kept.iter().zip(values).filter(|(column, _)| !row[**column].is_null()) {
            let value = packer.pack([row[*column]]);
            let distinct = self.tallies.iter().position(|tally| tally.distinct && tally.column == *column);
            if values.update(value.clone(), diff)
                && let Some(at) = distinct
                && let Some(displaced) = values.displaced_by(&value)
            {
                let (tally, moments) = (&self.tallies[at], &mut accumulators.moments[at]);
                tally.update(moments, row[*column], diff);
                displaced.into_iter().for_each(|displaced| tally.update(moments, displaced, -diff));
            }
        }
    }

    #[inline]
    fn count_form(
        &self,
        row: &[Datum<'_>],
        diff: i64,
        forms: &mut SmallVec<[(Row, i64); 1]>,
        packer: &mut RowBuf,
    ) {
        let at = if self.spec.keys_have_one_form && !forms.is_empty() {
            0
        } else {
            let form = packer.pack(self.spec.keys.iter().map(|at| row[*at]));
            forms.iter().position(|(held, _)| *held == form).unwrap_or_else(|| {
                forms.push((form, 0));
                forms.len() - 1
            })
        };
        forms[at].1 += diff;
        if forms[at].1 == 0 {
            forms.swap_remove(at);
        }
    }

    /// The group's output row: its key and then its aggregates. Or the failure that it gives instead.
    #[inline]
    pub fn finish(
        &self,
        accumulators: &Accumulators,
        values: &Values,
        packer: &mut RowBuf,
    ) -> Result<Row, Box<Failure>> {
        if let Some(key) = accumulators.key() {
            packer.push_row(key, self.spec.keys.len());
        }
        let mut faults = Vec::new();
        for (at, (aggregate, source)) in self.spec.aggregates.iter().zip(&self.sources).enumerate() {
            let result = match *source {
                Source::Rows => Ok(Datum::Int(accumulators.forms.iter().map(|(_, rows)| rows).sum())),
                Source::Moments(at) => of_moments(aggregate.function, &accumulators.moments[at]),
                Source::Values(at) if aggregate.function == AggregateFn::Min => Ok(values[at].min()),
                Source::Values(at) => Ok(values[at].max()),
            };
            packer.push(result.unwrap_or_else(|fault| {
                faults.push((at, fault));
                Datum::Null
            }));
        }
        let mut written = 0;
        for (at, fault) in faults {
            if let OnFault::Report(sites) = &self.spec.on_fault {
                packer.truncate(0);
                let row = accumulators.key().cloned().unwrap_or_default();
                return Err(Box::new(Failure { site: sites[at], row, fault }));
            }
            (written..at).for_each(|_| packer.push(Datum::Null));
            fault.pack(packer);
            written = at + 1;
        }
        Ok(packer.finish())
    }
}

impl Tally {
    #[inline]
    fn update(&self, moments: &mut Moments, value: Datum<'_>, diff: i64) {
        match self.power {
            Power::Count => moments.update_count(diff),
            power => moments.update(value, diff, power == Power::Squares),
        }
    }
}

#[inline]
fn of_moments(function: AggregateFn, moments: &Moments) -> Result<Datum<'static>, Fault> {
    use AggregateFn::*;
    Ok(match function {
        Count => Datum::Int(moments.count()),
        Sum => moments.sum()?,
        Avg => moments.mean(),
        _ => moments.variance(matches!(function, Variance | Stddev), matches!(function, Stddev | StddevPop)),
    })
}

fn find_or_push<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, item: T) -> usize {
    items.iter().position(wanted).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
