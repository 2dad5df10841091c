//! What a dataset says about the columns of a file that is loaded into it, and the names that those columns get.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use tallyflow::{Declaration, Type};

use super::error::Problem;

/// The dataset that a file is loaded into.
pub(super) struct Target<'a> {
    pub declaration: Option<&'a Declaration>,
    /// The declared columns, and then the others that it has.
    columns: Vec<&'a str>,
    /// What is expected of those columns, and of the ones that only a key or a clock names.
    expectations: HashMap<&'a str, Expectation>,
    by_lowercase: HashMap<String, &'a str>,
    /// Whether a name in the file has been given the dataset's letter case.
    pub has_respelt: Cell<bool>,
}

/// The type that a dataset expects of a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Expectation {
    pub ty: Type,
    /// Whether the type is declared. If not, earlier rows have shown it, and cells that do not fit it are
    /// inferred afresh.
    pub is_declared: bool,
    /// Whether a number is a count since 1970.
    pub has_epoch_unit: bool,
}

impl Expectation {
    pub const NONE: Expectation = Expectation { ty: Type::Any, is_declared: false, has_epoch_unit: false };

    /// The type of a column whose cells suggest this one.
    pub fn or_inferred(self, ty: Type) -> Type {
        if self.is_declared || ty == Type::Any { self.ty } else { ty }
    }

    pub fn is_time(self) -> bool {
        matches!(self.ty, Type::Date | Type::Timestamp)
    }

    pub fn is_number(self) -> bool {
        matches!(self.ty, Type::Int | Type::Float | Type::Decimal(_))
    }

    /// Whether `20260701` is a date.
    pub fn takes_compact_dates(self) -> bool {
        self.is_time() && !self.has_epoch_unit
    }
}

impl<'a> Target<'a> {
    /// Gathers the dataset's columns. `known` has those that earlier rows have brought.
    pub fn new(declaration: Option<&'a Declaration>, known: &'a [(String, Type)]) -> Self {
        let mut target = Target {
            declaration,
            columns: Vec::new(),
            expectations: HashMap::new(),
            by_lowercase: HashMap::new(),
            has_respelt: Cell::new(false),
        };
        if let Some(declaration) = declaration {
            for (name, ty) in declaration.columns() {
                let has_epoch_unit = ty == Type::Timestamp && declaration.has_epoch_unit(name);
                target.expect(name, Expectation { ty, is_declared: ty != Type::Any, has_epoch_unit });
                target.columns.push(name);
            }
        }
        for (name, ty) in known {
            if !target.expectations.contains_key(&**name) {
                target.columns.push(name);
            }
            target.expect(name, Expectation { ty: *ty, ..Expectation::NONE });
        }
        if let Some(declaration) = declaration {
            for name in declaration.key().iter().map(String::as_str).chain(declaration.clock_columns()) {
                target.expect(name, Expectation::NONE);
            }
        }
        target
    }

    /// Records what is expected of a column. The first type that is given for it stands.
    fn expect(&mut self, name: &'a str, expectation: Expectation) {
        let earlier = self.expectations.entry(name).or_insert(expectation);
        if earlier.ty == Type::Any {
            *earlier = expectation;
        }
        self.by_lowercase.entry(name.to_lowercase()).or_insert(name);
    }

    pub fn names_no_column(&self) -> bool {
        self.expectations.is_empty()
    }

    pub fn expectation(&self, column: &str) -> Expectation {
        self.expectations.get(column).copied().unwrap_or(Expectation::NONE)
    }

    /// Whether a column is of the key, and is one of numbers only because earlier rows had numbers in it.
    pub fn is_inferred_number_key(&self, column: &str) -> bool {
        let expectation = self.expectation(column);
        let is_key = |declaration: &Declaration| declaration.key().iter().any(|name| name == column);
        expectation.is_number() && !expectation.is_declared && self.declaration.is_some_and(is_key)
    }

    /// The dataset's own spelling of a name, if that differs in letter case.
    pub fn respelling(&self, name: &str) -> Option<&'a str> {
        if self.expectations.contains_key(name) {
            return None;
        }
        self.by_lowercase.get(&name.to_lowercase()).copied()
    }

    /// The columns' names, given those of the header on this line.
    pub fn names_for_header(&self, header: &[String], line: u64) -> Result<Vec<String>, Problem> {
        let written = distinct_names(header);
        let all_written = HashSet::<&str>::from_iter(written.iter().map(String::as_str));
        let mut respelt = HashMap::new();
        let mut names = Vec::new();
        for name in &written {
            // A name that is spelt just as the dataset's has the first claim.
            let respelling = self.respelling(name).filter(|own| !all_written.contains(own));
            if let Some(own) = respelling
                && let Some(rival) = respelt.insert(own, name)
            {
                let cause = format!("`{rival}` and `{name}` could both be the column `{own}`; rename one");
                return Err(Problem::new(line, cause));
            }
            names.push(respelling.unwrap_or(name).to_owned());
        }
        if !respelt.is_empty() {
            self.has_respelt.set(true);
        }
        Ok(names)
    }

    /// The columns' names in a table that has no header: the dataset's own in order, and then `column4` and so on.
    pub fn names_by_position(&self, width: usize) -> Vec<String> {
        // Whoever declares only `column3` is going by those names.
        let is_out_of_place = |(at, name): (usize, &&str)| {
            let number = name.strip_prefix("column").and_then(|number| number.parse::<usize>().ok());
            number.is_some_and(|number| number != at + 1)
        };
        let own = if self.columns.iter().enumerate().any(is_out_of_place) { &[] } else { &self.columns[..] };
        (0..width).map(|at| own.get(at).map_or_else(|| numbered(at), |name| (*name).to_owned())).collect()
    }

    /// The declared columns that are not among these.
    pub fn lacking(&self, names: &[String]) -> Vec<&'a str> {
        let names = HashSet::<&str>::from_iter(names.iter().map(String::as_str));
        let declared = self.declaration.into_iter().flat_map(Declaration::columns);
        declared.map(|(name, _)| name).filter(|name| !names.contains(name)).collect()
    }
}

/// The name of a column that has none.
pub(super) fn numbered(at: usize) -> String {
    format!("column{}", at + 1)
}

/// Gives an empty name one such as `column3`, and a repeated name one such as `Labels_2`.
fn distinct_names(header: &[String]) -> Vec<String> {
    let mut taken = HashSet::<String>::from_iter(header.iter().cloned());
    let mut seen = HashSet::new();
    let mut last_suffixes = HashMap::new();
    let mut names = Vec::new();
    for (at, written) in header.iter().enumerate() {
        if !written.is_empty() && seen.insert(written) {
            names.push(written.clone());
            continue;
        }
        let stem = if written.is_empty() { numbered(at) } else { written.clone() };
        let suffix = last_suffixes.entry(stem.clone()).or_insert(1);
        let mut name = stem.clone();
        // A name that is made up must not be one that the header has elsewhere.
        while !taken.insert(name.clone()) {
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        names.push(name);
    }
    names
}
