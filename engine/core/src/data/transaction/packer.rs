//! Adds one change to a transaction: packs its values, and finds the header that has its columns.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{self, Serialize};
use tallyflow_operators::value::Datum;
use tallyflow_operators::value::json::{self, Reader};

use super::draft::{Draft, Header, Op};
use super::memory::SHORT_JSON;
use crate::data::limits::LARGEST_ROW;
use crate::data::{Code, Decimal, Error, Result, Type};

/// How many of the latest headers a change may share.
const RECENT: usize = 8;

impl Draft {
    pub(super) fn push(&mut self, op: Op, dataset: &str, row: &impl Serialize) {
        if self.error.is_some() {
            return;
        }
        if let Err(error) = self.try_push(op, dataset, |packer| row.serialize(packer)) {
            self.refuse_change(error);
        }
    }

    /// Adds the row that a reader has come to. Only a mistake in its syntax is returned, and any other waits for the commit.
    pub(super) fn push_json(&mut self, op: Op, dataset: &str, reader: &mut Reader<'_>) -> Result<(), String> {
        let rest = reader.rest();
        let (short, _) = rest.split_at(rest.floor_char_boundary(SHORT_JSON));
        let mut attempt = Reader::new(short);
        let (cells, spelt) = (self.cells.as_bytes().len(), self.spelt.len());
        if self.error.is_none() && self.try_push(op, dataset, |packer| packer.json(&mut attempt)).is_ok() {
            *reader = Reader::new(&rest[short.len() - attempt.rest().len()..]);
            return Ok(());
        }
        // It is wrong, or else long, and then its memory must be reserved before it is packed.
        self.cells.truncate(cells);
        self.spelt.truncate(spelt);
        self.push(op, dataset, &reader.raw_value()?);
        Ok(())
    }

    #[inline]
    fn try_push(
        &mut self,
        op: Op,
        dataset: &str,
        fill: impl FnOnce(&mut Packer<'_>) -> Packing,
    ) -> Result<()> {
        self.make_room_for_change()?;
        let (header, depth) = pack(self, op, dataset, fill)?;
        self.end_change(header, depth)
    }
}

/// Has `fill` append a row's values to the draft's cells, and returns its header and how deeply it nests.
#[inline]
fn pack(
    draft: &mut Draft,
    op: Op,
    dataset: &str,
    fill: impl FnOnce(&mut Packer<'_>) -> Packing,
) -> Result<(usize, usize)> {
    let alike = |header: &Header| header.op == op && header.dataset == dataset;
    let previous = draft.changes.last().map(|change| change.header);
    let recent = (0..draft.headers.len()).rev().take(RECENT);
    // A change mostly has the columns of a recent one. While its names match that guess, none is copied.
    let guess = previous.into_iter().chain(recent.clone()).find(|at| alike(&draft.headers[*at]));
    let start = draft.cells.as_bytes().len();
    let mut packer =
        Packer { draft, guess, names: ColumnNames::None, start, depth: 0, deepest: 0, reading: None };
    fill(&mut packer).map_err(|Unfit(error)| error)?;

    let depth = packer.deepest.saturating_sub(1);
    let names = std::mem::replace(&mut packer.names, ColumnNames::None);
    let columns = match (names, guess.zip(packer.guessed())) {
        (ColumnNames::None, _) => None,
        (ColumnNames::Own(names), _) => Some(names),
        (ColumnNames::AsGuessed(count), Some((header, names))) if names.len() == count => {
            return Ok((header, depth));
        }
        (ColumnNames::AsGuessed(count), guessed) => {
            Some(guessed.map_or(Vec::new(), |(_, names)| names[..count].to_vec()))
        }
    };
    let known =
        recent.into_iter().find(|at| alike(&draft.headers[*at]) && draft.headers[*at].columns == columns);
    if let Some(header) = known {
        return Ok((header, depth));
    }
    Ok((draft.add_header(Header { op, dataset: dataset.into(), columns }), depth))
}

/// The names of a change's columns so far.
pub(super) enum ColumnNames {
    /// It is not a struct or a map.
    None,
    /// They are the first so many of the guessed header's, so nothing has been copied.
    AsGuessed(usize),
    Own(Vec<Cow<'static, str>>),
}

/// What the next string really is.
#[derive(Clone, Copy)]
pub(super) enum StringMeaning {
    JsonText,
    Decimal,
    Typed(Type),
}

/// The serializer that packs one change's values into a draft, and notes the names of its columns.
pub(super) struct Packer<'a> {
    pub(super) draft: &'a mut Draft,
    /// The header that the change probably has.
    guess: Option<usize>,
    pub(super) names: ColumnNames,
    /// Where this change's cells start.
    start: usize,
    /// 0 outside the row, 1 in its cells, and more within lists and objects.
    pub(super) depth: usize,
    pub(super) deepest: usize,
    pub(super) reading: Option<StringMeaning>,
}

/// Why a value cannot be packed, as the error type that serde needs.
#[derive(Debug)]
pub(super) struct Unfit(Error);

pub(super) type Packing<T = ()> = Result<T, Unfit>;

impl Packer<'_> {
    #[inline]
    fn guessed(&self) -> Option<&[Cow<'static, str>]> {
        self.draft.headers[self.guess?].columns.as_deref()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.draft.cells.as_bytes().len()
    }

    /// Notes the name of the row's next column.
    #[inline(always)]
    pub(super) fn column(&mut self, name: &str, owned: impl FnOnce() -> Cow<'static, str>) {
        if let ColumnNames::AsGuessed(count) = self.names
            && let Some(guessed) = self.guessed().unwrap_or_default().get(count)
            && (std::ptr::eq(&**guessed, name) || guessed == name)
        {
            self.names = ColumnNames::AsGuessed(count + 1);
        } else {
            self.unguessed_column(owned());
        }
    }

    #[cold]
    fn unguessed_column(&mut self, name: Cow<'static, str>) {
        if let ColumnNames::AsGuessed(count) = self.names {
            self.names = ColumnNames::Own(self.guessed().unwrap_or_default()[..count].to_vec());
        }
        if let ColumnNames::Own(names) = &mut self.names {
            names.push(name);
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, datum: Datum<'_>) -> Packing {
        self.draft.cells.push(datum);
        Ok(())
    }

    /// Refuses a row that could not be packed at all. The engine's own limit is checked at the commit.
    #[inline]
    pub(super) fn admit(&self, more: usize) -> Packing {
        let fits = self.len() - self.start + more <= LARGEST_ROW;
        if fits {
            Ok(())
        } else {
            Err(Unfit(Error::new(Code::Limit, "the row is past the limit `row_bytes`")))
        }
    }

    pub(super) fn wide_integer(&mut self, int: impl TryInto<i128> + fmt::Display + Copy) -> Packing {
        let decimal = int.try_into().ok().and_then(|units| Decimal::new(units, 0));
        let decimal = decimal.ok_or_else(|| unfit(format!("the number {int} is too large")))?;
        self.push(decimal.units().try_into().map_or(Datum::Decimal(decimal), Datum::Int))
    }

    /// Packs JSON text. An object that is the whole row gives a column for each of its entries.
    pub(super) fn json_text(&mut self, text: &str) -> Packing {
        let _scratch = self.draft.reserve_to_pack(text).map_err(Unfit)?;
        self.json(&mut Reader::new(text))
    }

    fn json(&mut self, reader: &mut Reader<'_>) -> Packing {
        if self.depth > 0 || !reader.eat("{") {
            return self.json_value(reader, self.depth.max(1));
        }
        self.names = ColumnNames::AsGuessed(0);
        let mut is_first = true;
        while reader.has_item("}", &mut is_first).map_err(unfit)? {
            let name = reader.name().map_err(unfit)?;
            self.column(&name, || name.to_string().into());
            self.json_value(reader, 1)
                .map_err(|Unfit(error)| Unfit(error.about(format!("column `{name}`"))))?;
        }
        Ok(())
    }

    fn json_value(&mut self, reader: &mut Reader<'_>, depth: usize) -> Packing {
        if depth == 1
            && let Some(number) = reader.number()
        {
            return match number.parse() {
                Ok(int) => self.push(Datum::Int(int)),
                // Whether it is a float or a decimal depends on its column, which is not known yet.
                Err(_) => {
                    self.draft.spelt.push(self.len());
                    self.push(Datum::Text(number))
                }
            };
        }
        let reached = reader.pack_value(&mut self.draft.cells, depth).map_err(unfit)?;
        self.deepest = self.deepest.max(reached);
        Ok(())
    }
}

pub(super) fn unfit(message: String) -> Unfit {
    let code = if message == json::too_deep() { Code::Limit } else { Code::InvalidChange };
    Unfit(Error::new(code, message))
}

impl ser::Error for Unfit {
    fn custom<T: fmt::Display>(message: T) -> Self {
        unfit(message.to_string())
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Unfit {}
