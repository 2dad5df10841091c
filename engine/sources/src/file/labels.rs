//! The words with which a total is labelled.

/// What a label starts with, where that could be nothing else.
const SURE_STARTS: &[&str] = &[
    "grand totals",
    "grand total",
    "total for",
    "totals for",
    "subtotals",
    "subtotal",
    "sub-total",
    "sub total",
    "zwischensumme",
    "gesamtsumme",
    "gesamtergebnis",
    "sous-total",
    "total général",
    "total general",
    "total geral",
    "subtotaal",
    "eindtotaal",
    "delsumma",
    "totalsumma",
    "genel toplam",
    "ara toplam",
    "mezisoučet",
    "общий итог",
    "итого",
    "小計",
    "小计",
    "合計",
    "合计",
    "総計",
    "总计",
    "總計",
    "합계",
    "소계",
    "총계",
];
/// What a label starts with, where that could also be the name of a shop or a person.
const STARTS: &[&str] = &[
    "totals",
    "total",
    "sum",
    "overall",
    "summe",
    "gesamt",
    "insgesamt",
    "ergebnis",
    "totale",
    "totales",
    "totaux",
    "totaal",
    "totalt",
    "somme",
    "somma",
    "suma",
    "soma",
    "summa",
    "i alt",
    "yhteensä",
    "razem",
    "ogółem",
    "celkem",
    "spolu",
    "összesen",
    "ukupno",
    "skupaj",
    "toplam",
    "jumlah",
    "tổng cộng",
    "итог",
    "всего",
    "разом",
    "всього",
    "общо",
    "σύνολο",
    "المجموع",
    "الإجمالي",
    "סה\"כ",
    "कुल",
    "รวม",
];
/// What may follow a group's name, as in `North Total`.
const ENDINGS: &[&str] = &[
    " total",
    " totals",
    " subtotal",
    " sub-total",
    " summe",
    " ergebnis",
    " totale",
    " totaal",
    " summa",
    " celkem",
    " toplam",
    " итог",
    " 合計",
    " 合计",
    " 集計",
    " 汇总",
];

/// What may stand around a label.
const TRIMMINGS: [char; 5] = ['*', '=', ' ', ':', '：'];

/// A cell that is longer is prose.
const LONGEST: usize = 200;

/// A cell that calls its row a total.
pub(super) struct Label {
    /// What it says besides, in lower case: `north` for `Total (North)`.
    pub rest: String,
    /// Whether it could not be a name, as `Total` and `Total Wine` could.
    pub is_sure: bool,
}

impl Label {
    pub fn read(cell: &str) -> Option<Label> {
        if !may_be_label(cell) {
            return None;
        }
        let cell = cell.trim_matches(TRIMMINGS).to_lowercase();
        let after =
            |start: &&str| cell.strip_prefix(start).filter(|rest| !rest.starts_with(char::is_alphanumeric));
        let after_sure_start = SURE_STARTS.iter().find_map(after);
        let rest = after_sure_start
            .or_else(|| STARTS.iter().find_map(after))
            .or_else(|| ENDINGS.iter().find_map(|ending| cell.strip_suffix(ending)))?;
        let rest = rest.trim_matches(|character: char| !character.is_alphanumeric());
        Some(Label { rest: rest.into(), is_sure: after_sure_start.is_some() })
    }
}

/// A quick test that every label passes, and few other cells do.
#[inline]
pub(super) fn may_be_label(cell: &str) -> bool {
    // As in `** Total **`.
    let is_set_off = matches!(cell.as_bytes(), [b'*' | b'=' | b' ', ..]);
    let bare = if is_set_off { cell.trim_matches(TRIMMINGS) } else { cell.strip_suffix(':').unwrap_or(cell) };
    let (Some(start), Some(end)) = (bare.as_bytes().first_chunk(), bare.as_bytes().last_chunk()) else {
        return false;
    };
    (IS_START[slot(start)] || IS_END[slot(end)]) && cell.len() <= LONGEST
}

const SLOTS: usize = 1 << 13;

/// Whether the first three bytes of some label have each slot.
static IS_START: [bool; SLOTS] = {
    let mut table = [false; SLOTS];
    let mut at = 0;
    while at < SURE_STARTS.len() + STARTS.len() {
        let start = if at < STARTS.len() { STARTS[at] } else { SURE_STARTS[at - STARTS.len()] };
        table[slot(start.as_bytes().first_chunk().unwrap())] = true;
        at += 1;
    }
    table
};

/// Whether the last three bytes of some ending have each slot.
static IS_END: [bool; SLOTS] = {
    let mut table = [false; SLOTS];
    let mut at = 0;
    while at < ENDINGS.len() {
        table[slot(ENDINGS[at].as_bytes().last_chunk().unwrap())] = true;
        at += 1;
    }
    table
};

/// A hash of three bytes that leaves out the bits in which UTF-8's capitals differ from its small letters.
#[inline]
const fn slot(bytes: &[u8; 3]) -> usize {
    let word = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
    // Greek and Cyrillic ones may also differ in the lowest bit of a byte that is not ASCII.
    let folded = word | 0x20_20_20 | ((word >> 7) & 0x01_01_01);
    (folded.wrapping_mul(0x9E37_79B1) >> (32 - SLOTS.ilog2())) as usize
}
