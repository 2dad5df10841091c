//! One table, saved in each of the ways that people do.

use std::io::Write;

use tallyflow::{Pipeline, Transaction};
use tallyflow_sources::File;

use crate::support::{damage, load, load_with, warnings};

const CLEAN: &str =
    "id,name,total,day\n1,Café,1234.50,2026-01-31\n2,\"a, b\",,2026-02-01\n3,€,-0.25,2026-02-02\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn split_by(delimiter: &str) -> String {
    CLEAN.replace("a, b", "a@ b").replace(',', delimiter).replace('@', ",")
}

#[track_caller]
fn is_as_clean(name: &str, bytes: impl AsRef<[u8]>) {
    assert_eq!(load("", name, &bytes).unwrap(), load("", "t.csv", CLEAN).unwrap());
    let declared = "key: id, closed: true, columns: {id: int, name: text, total: decimal(2), day: date}";
    assert_eq!(load(declared, name, &bytes).unwrap(), load(declared, "t.csv", CLEAN).unwrap());
}

#[test]
fn any_encoding() {
    assert!(
        load("", "t.csv", CLEAN)
            .unwrap()
            .starts_with(r#"{"id":1,"name":"Café","total":1234.50,"day":"2026-01-31"}"#)
    );
    for text in [format!("\u{feff}{CLEAN}"), format!("\u{feff}{CLEAN}\x1a")] {
        is_as_clean("t.csv", &text);
        is_as_clean("t.csv", utf16(&text, u16::to_le_bytes));
        is_as_clean("t.csv", utf16(&text, u16::to_be_bytes));
    }
    is_as_clean("t.csv", encoding_rs::WINDOWS_1252.encode(CLEAN).0);
    for (encoding, text) in [
        (encoding_rs::WINDOWS_1251, "Доставка до двери"),
        (encoding_rs::WINDOWS_1252, "from £5 to £12"),
        (encoding_rs::WINDOWS_1250, "Příliš žluťoučký kůň"),
        (encoding_rs::SHIFT_JIS, "東京の倉庫から発送します"),
    ] {
        let bytes = encoding.encode(&format!("x\n{text}\n")).0.into_owned();
        assert_eq!(load("", "t.csv", &bytes).unwrap(), format!(r#"{{"x":"{text}"}}"#));
        assert!(warnings("", "t.csv", &bytes).contains(encoding.name()));
    }
    let unmarked = utf16("x\n1\n", u16::to_le_bytes);
    assert!(load("", "t.csv", &unmarked).unwrap_err().contains("the option `encoding`"));
    assert_eq!(load_with("", "t.csv", unmarked, &[("encoding", "utf-16le")]).unwrap(), r#"{"x":1}"#);
    let greek = encoding_rs::WINDOWS_1253.encode("x\nλ\n").0;
    assert_eq!(load_with("", "t.csv", greek, &[("encoding", "windows-1253")]).unwrap(), r#"{"x":"λ"}"#);
}

#[test]
fn any_line_end() {
    ["\r\n", "\r", "\r\r\n"].into_iter().for_each(|end| is_as_clean("t.csv", CLEAN.replace('\n', end)));
    is_as_clean("t.csv", CLEAN.trim_end());
}

#[test]
fn any_delimiter() {
    [";", "\t", "|"].into_iter().for_each(|delimiter| is_as_clean("t.csv", split_by(delimiter)));
    is_as_clean("t.csv", format!("sep=^\n{}", split_by("^")));
    assert_eq!(load_with("", "t.csv", "a;b\n1;2\n", &[("delimiter", ",")]).unwrap(), r#"{"a;b":"1;2"}"#);
}

#[test]
fn decimal_commas_and_thousands() {
    is_as_clean("t.csv", split_by(";").replace('.', ","));
    is_as_clean("t.csv", split_by(";").replace('.', ",").replace("1234", "1.234"));
    is_as_clean("t.csv", CLEAN.replace("1234.50", "\"1,234.50\""));
}

#[test]
fn a_title_above_the_header() {
    for title in ["Sales\n", "Sales,,,\n,,,\n", "Sales\nMade on,1 May 2026\n\n", "# one, two, three\n"] {
        is_as_clean("t.csv", format!("{title}{CLEAN}"));
    }
    is_as_clean("t.csv", format!("Sales, north\n\n{}", split_by(";")));
    assert_eq!(load_with("", "t.csv", "Sales\nx\n1\n", &[("headerRow", "2")]).unwrap(), r#"{"x":1}"#);
    // A header that is short of a name is no title.
    assert!(load("", "t.csv", "a,b\nx,y,z\nu,v,w\n").unwrap_err().contains("line 2: the header has 2 cells"));
}

#[test]
fn blank_rows_padding_and_empty_columns() {
    is_as_clean("t.csv", format!("\n{}", CLEAN.replace('\n', "\n \n,,,\n")));
    is_as_clean("t.csv", split_by(" , ").replace('\n', "\u{a0}\n  "));
    is_as_clean("t.csv", CLEAN.replace('\n', ",,\n"));
    is_as_clean("t.csv", CLEAN.replace("\n3,", "\nid,name,total,day\n3,"));
    assert_eq!(load("", "t.csv", ",x\n0,a\n").unwrap(), r#"{"column1":0,"x":"a"}"#);
}

#[test]
fn what_may_not_be_as_it_was_meant_is_warned_of() {
    for (text, warning) in [
        ("Sales\na,b\n1,2\n", "t.csv, line 2: this is taken for the header"),
        ("a,b\n1,2\na,b\n", "t.csv, line 3: this repeats the header"),
        ("a,b\nx,1\nTotal,2\n", "t.csv, line 3: this row looks like a total"),
        ("\n", "t.csv: it is empty"),
        (
            "a\n1\n2?\n3\n",
            "t.csv, line 3: column `a` is mostly numbers or dates, but is text because of `2?`",
        ),
        ("a\n2026-02-27\n2026-02-28\n2026-02-30\n", "t.csv, line 4: column `a` is mostly numbers or dates"),
        ("x,1\ny,2\n", "t.csv, line 1: `1` is taken for a column's name"),
    ] {
        let (file, pipeline) =
            (File::read("t.csv", text.as_bytes()).unwrap(), Pipeline::from_yaml("from: t").unwrap());
        let warnings = file.load(&pipeline, "t", &mut Transaction::new()).unwrap();
        assert!(matches!(&warnings[..], [only] if only.starts_with(warning)), "{warnings:?}");
    }
}

#[test]
fn other_dates_and_missing_numbers() {
    for [first, second, third] in
        [["31/01/2026", "1/2/2026", "2/2/2026"], ["Jan 31, 2026", "Feb 1, 2026", "Feb 2, 2026"]]
    {
        let text = split_by(";")
            .replace("2026-01-31", first)
            .replace("2026-02-01", second)
            .replace("2026-02-02", third);
        is_as_clean("t.csv", text);
    }
    for marker in ["NA", "N/A", "NaN", "null"] {
        is_as_clean("t.csv", CLEAN.replace(",,", &format!(",{marker},")));
    }
}

#[test]
fn gzip_of_any_text() {
    is_as_clean("t.csv.gz", gzip(CLEAN.as_bytes()));
    is_as_clean("t", [gzip(&CLEAN.as_bytes()[..20]), gzip(&CLEAN.as_bytes()[20..])].concat());
    assert_eq!(load("", "t.jsonl.gz", gzip(b"{\"x\": 1}")).unwrap(), r#"{"x":1}"#);
    assert!(load("", "t.csv.gz", &gzip(CLEAN.as_bytes())[..60]).unwrap_err().contains("cut off"));
}

#[cfg(feature = "xlsx")]
fn workbook() -> Vec<u8> {
    use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Blank").unwrap();
    let sheet = book
        .add_worksheet()
        .write(0, 0, "Sales")
        .unwrap()
        .write_row(2, 1, ["id", "name", "total", "day"])
        .unwrap();
    sheet.write_column(3, 1, [1, 2, 3]).unwrap().write_column(3, 2, ["Café", "a, b", "€"]).unwrap();
    sheet.write(3, 3, 1234.5).unwrap().write(5, 3, 0.1 + 0.2 - 0.55).unwrap();
    for (row, (month, day)) in (3..).zip([(1, 31), (2, 1), (2, 2)]) {
        let date = ExcelDateTime::from_ymd(2026, month, day).unwrap();
        sheet.write_with_format(row, 4, &date, &Format::new().set_num_format("dd/mm/yyyy")).unwrap();
    }
    book.add_worksheet().set_name("Codes").unwrap().write_column(0, 0, ["code", "007"]).unwrap();
    book.save_to_buffer().unwrap()
}

#[cfg(feature = "xlsx")]
#[test]
fn a_formula_with_no_saved_value_is_warned_of() {
    // As openpyxl writes one.
    let file = File::read("t.xlsx", &include_bytes!("unsaved-formula.xlsx")[..]).unwrap();
    let warnings = file.load(&Pipeline::from_yaml("from: t").unwrap(), "t", &mut Transaction::new()).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("`=A2*2`")), "{warnings:?}");
}

#[cfg(feature = "xlsx")]
#[test]
fn a_workbook() {
    is_as_clean("t.xlsx", workbook());
    assert_eq!(load_with("", "t.xlsx", workbook(), &[("sheet", "Codes")]).unwrap(), r#"{"code":"007"}"#);
    let refusal = load_with("", "t.xlsx", workbook(), &[("sheet", "Cods")]).unwrap_err();
    assert_eq!(refusal, "t.xlsx: it has no sheet `Cods`, but has `Blank`, `Sheet2`, `Codes`");
}

#[test]
fn damaged_packages_are_loaded_or_refused_by_name() {
    let samples = [
        ("t.csv.gz", gzip(CLEAN.as_bytes())),
        ("t.csv", utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
        #[cfg(feature = "xlsx")]
        ("t.xlsx", workbook()),
    ];
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for (name, sample) in samples.iter().cycle().take(900) {
        if let Err(message) = load("", name, damage(sample, &mut rng)) {
            assert!(message.starts_with(name), "{message}");
            refused += 1;
        }
    }
    assert!(refused > 300, "{refused}");
}
