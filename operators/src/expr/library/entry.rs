//! An entry of the table of functions.

use std::ops::RangeInclusive;

use crate::expr::arguments::Arguments;
use crate::expr::{Kind, Scratch};
use crate::value::Datum;
use crate::value::fault::Fault;

pub(super) type Outcome<'a> = Result<Datum<'a>, Fault>;
pub(super) type Run = for<'a> fn(Arguments<'a, '_>, &'a Scratch) -> Outcome<'a>;

pub(in crate::expr) struct Entry {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// As in `s, length[, fill]`. After `…` there may be any number more.
    pub parameters: &'static str,
    pub summary: &'static str,
    pub(super) code: Option<Code>,
}

#[derive(Clone, Copy)]
pub(super) struct Code {
    pub run: Run,
    pub gives: Kind,
    /// Otherwise a null argument gives null.
    pub takes_nulls: bool,
}

/// A function that plans reason about, and that is therefore an operation of its own.
pub(super) const fn known(name: &'static str, parameters: &'static str, summary: &'static str) -> Entry {
    Entry { name, aliases: &[], parameters, summary, code: None }
}

/// Any other, with its code and the kind of what that gives.
pub(super) const fn native(
    name: &'static str,
    parameters: &'static str,
    summary: &'static str,
    gives: Kind,
    run: Run,
) -> Entry {
    Entry { name, aliases: &[], parameters, summary, code: Some(Code { run, gives, takes_nulls: false }) }
}

impl Entry {
    pub(super) const fn or(mut self, aliases: &'static [&'static str]) -> Entry {
        self.aliases = aliases;
        self
    }

    pub(super) const fn taking_nulls(mut self) -> Entry {
        if let Some(code) = &mut self.code {
            code.takes_nulls = true;
        }
        self
    }

    pub fn arity(&self) -> RangeInclusive<usize> {
        let count = |list: &str| list.split(',').filter(|name| name.contains(char::is_alphabetic)).count();
        let required = self.parameters.split('[').next().unwrap_or_default();
        count(required)..=if self.parameters.contains('…') { usize::MAX } else { count(self.parameters) }
    }
}
