//! A typed column: the numbers of one input in one group, in order, for percentiles and kernels.
//!
//! A tick's changes wait until its end, so that a column that has been spilled is fetched once, and
//! one that did not change is not read at all.

use super::AggregateFn;
use crate::state::memory::HeapSize;
use crate::state::persist::Refusal;
use crate::state::spill::Lease;
use crate::state::tree::Tree;
use crate::value::fault::Fault;
use crate::value::{Datum, Packed, Row, RowBuf};

/// What a column holds. Either kind is kept as words that sort as the numbers do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Float,
    Int,
}

const SIGN: u64 = 1 << 63;

impl Element {
    /// The word that sorts as a number does. The plan lets only numbers of the right kind through.
    fn word(self, number: Datum<'_>) -> u64 {
        if let (Element::Int, Datum::Int(int)) = (self, number) {
            return int as u64 ^ SIGN;
        }
        // Adding zero makes the two zeros one.
        let bits = (number.as_float().unwrap_or(f64::NAN) + 0.0).to_bits();
        match number {
            Datum::Float(float) if float.is_nan() => u64::MAX,
            // Positive floats go above the negative ones, whose bits sort backwards.
            _ if bits & SIGN == 0 => bits | SIGN,
            _ => !bits,
        }
    }
}

fn float(word: u64) -> f64 {
    f64::from_bits(if word & SIGN == 0 { !word } else { word ^ SIGN })
}

fn int(word: u64) -> i64 {
    (word ^ SIGN) as i64
}

/// Holds a group's numbers in order, and the results of the functions that read them.
pub(super) struct Column {
    body: ColumnStorage,
    /// Changes that the body has yet to take.
    pending: Vec<(u64, i64)>,
    /// The result of each function that reads it. Empty until it has had a value.
    results: Vec<Result<Row, Fault>>,
}

enum ColumnStorage {
    Own(Tree<u64>),
    /// Under a budget.
    Pooled(Lease),
}

impl Column {
    pub fn new(lease: Option<Lease>) -> Self {
        Column {
            body: lease.map_or_else(|| ColumnStorage::Own(Tree::default()), ColumnStorage::Pooled),
            pending: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn update(&mut self, element: Element, number: Datum<'_>, diff: i64) {
        let word = element.word(number);
        // The two sides of an edit come together, and cancel if it was to some other column.
        if self.pending.last() == Some(&(word, -diff)) {
            self.pending.pop();
        } else {
            self.pending.push((word, diff));
        }
    }

    /// Takes in the tick's changes, if there were any, and works out the results of `readers` again.
    pub fn refresh(&mut self, readers: &[AggregateFn]) {
        if self.pending.is_empty() {
            return;
        }
        let mut work = |tree: &mut Tree<u64>| {
            apply(tree, std::mem::take(&mut self.pending));
            readers.iter().map(|reader| read(reader, tree)).collect()
        };
        // If it cannot be fetched, the pool fails the view, and the changes wait for another try.
        self.results = match &mut self.body {
            ColumnStorage::Own(tree) => work(tree),
            ColumnStorage::Pooled(lease) => lease.with(work).unwrap_or_default(),
        };
    }

    pub fn result(&self, reader: usize) -> Result<Datum<'_>, Fault> {
        match self.results.get(reader) {
            Some(Ok(row)) => Ok(row.get(0)),
            Some(Err(fault)) => Err(fault.clone()),
            None => Ok(Datum::Null),
        }
    }

    /// Appends the word of each number, unless they have been spilled and cannot be read back.
    pub fn save(&self, packer: &mut RowBuf) -> Result<(), Refusal> {
        let mut save = |tree: &Tree<u64>| {
            // Only a column whose values never go has changes waiting between ticks.
            for word in tree.iter().chain(self.pending.iter().map(|(word, _)| word)) {
                packer.push(Datum::Int(int(*word)));
            }
        };
        match &self.body {
            ColumnStorage::Own(tree) => save(tree),
            ColumnStorage::Pooled(lease) => {
                lease.with(|tree| save(tree)).ok_or("a spilled column cannot be read")?
            }
        }
        Ok(())
    }

    pub fn load(&mut self, words: Packed<'_>) {
        self.pending.extend(words.map(|word| (Element::Int.word(word), 1)));
    }

    /// The bytes that it holds, not counting those in a pool.
    pub fn heap_size(&self) -> usize {
        let pending = self.pending.capacity() * size_of::<(u64, i64)>();
        self.value_bytes() + pending + self.results.capacity() * size_of::<Result<Row, Fault>>()
    }

    /// Those of them that are its values.
    pub fn value_bytes(&self) -> usize {
        if let ColumnStorage::Own(tree) = &self.body { tree.heap_size() } else { 0 }
    }
}

fn apply(tree: &mut Tree<u64>, mut changes: Vec<(u64, i64)>) {
    /// Sorting afresh is the faster once a tick changes about this share of the column.
    const SHARE: usize = 8;
    if changes.len() < 64.max(tree.len() / SHARE) {
        for (word, diff) in changes {
            if diff > 0 {
                tree.insert(word);
            } else {
                tree.remove(&word);
            }
        }
        return;
    }
    changes.extend(tree.iter().map(|word| (*word, 1)));
    changes.sort_unstable_by_key(|(word, _)| *word);
    let copies = changes.chunk_by(|left, right| left.0 == right.0).flat_map(|equal| {
        let (word, _) = equal[0];
        let count: i64 = equal.iter().map(|(_, diff)| diff).sum();
        std::iter::repeat_n(word, count.max(0) as usize)
    });
    *tree = Tree::from_sorted(copies);
}

fn read(function: &AggregateFn, tree: &Tree<u64>) -> Result<Row, Fault> {
    let words = || tree.iter().copied();
    match function {
        _ if tree.is_empty() => Ok(Row::default()),
        AggregateFn::FloatKernel(kernel, _) => {
            kernel.run(|kernel| kernel(&words().map(float).collect::<Vec<_>>()))
        }
        AggregateFn::IntKernel(kernel, _) => {
            kernel.run(|kernel| kernel(&words().map(int).collect::<Vec<_>>()))
        }
        AggregateFn::Percentile(fraction) => Ok(percentile(tree, *fraction)),
        _ => Ok(percentile(tree, 0.5)),
    }
}

/// Interpolates between the two nearest values. Of 10, 20 and 40, the fraction 0.75 has rank 1.5, and gives 30.
fn percentile(tree: &Tree<u64>, fraction: f64) -> Row {
    let rank = fraction * (tree.len() - 1) as f64;
    let [low, high] =
        [rank.floor(), rank.ceil()].map(|rank| float(*tree.get(rank as usize).expect("a rank is in range")));
    let value = match high - low {
        _ if low == high => low,
        gap if gap.is_finite() => low + gap * rank.fract(),
        // The gap can overflow between finite ends, and means nothing beside an infinite one.
        _ => low * (1.0 - rank.fract()) + high * rank.fract(),
    };
    Row::pack([Datum::Float(value)])
}
