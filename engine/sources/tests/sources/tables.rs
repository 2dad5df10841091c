//! Headers, quotes, and the lines of a table that are not rows.

use crate::support::{load, load_with, warnings};

/// The values of the rows, with commas between those of a row and spaces between the rows.
fn bare(loaded: Result<String, String>) -> String {
    let loaded = loaded.unwrap();
    let rows = loaded.lines().map(|row| {
        let members = row.trim_matches(['{', '}']).split(",\"");
        Vec::from_iter(members.map(|member| member.split_once("\":").unwrap().1.trim_matches('"'))).join(",")
    });
    Vec::from_iter(rows).join(" ")
}

fn rows(text: &str) -> String {
    bare(load("", "t.csv", text))
}

#[test]
fn a_header_matches_the_dataset_whatever_its_case() {
    let declared = "key: order_id, columns: {größe: decimal(2)}";
    let expected = r#"{"größe":1.50,"order_id":1,"Note":"a"}"#;
    assert_eq!(load(declared, "t.csv", "Order_ID,GRÖßE,Note\n1,1.5,a\n").unwrap(), expected);
    assert_eq!(load(declared, "t.jsonl", r#"{"Order_ID": 1, "Größe": 1.5, "Note": "a"}"#).unwrap(), expected);
    assert_eq!(load("columns: {x: int}", "t.csv", "X,x\n1,2\n").unwrap(), r#"{"x":2,"X":1}"#);
    assert!(
        load("columns: {ab: int}", "t.csv", "Ab,AB\n1,2\n")
            .unwrap_err()
            .contains("could both be the column `ab`")
    );
}

#[test]
fn a_declared_column_that_the_header_lacks_is_refused_or_warned_of() {
    let (columns, lack) =
        ("columns: {a: int, b: int}", "t.csv, line 1: the header lacks the declared column `b`");
    assert!(load(&format!("{columns}, closed: true"), "t.csv", "a\n1\n").unwrap_err().starts_with(lack));
    assert!(warnings(columns, "t.csv", "a\n1\n").starts_with(lack));
}

#[test]
fn repeated_and_empty_names_are_made_distinct() {
    let loaded = load("", "t.csv", "a,a,,a_2,a,,\n1,2,3,4,5,,7\n");
    assert_eq!(loaded.unwrap(), r#"{"a":1,"a_3":2,"column3":3,"a_2":4,"a_4":5,"column7":7}"#);
    assert_eq!(
        load("", "t.csv", "Report,,,\nd,e,,f\n1,2,3,4\n").unwrap(),
        r#"{"d":1,"e":2,"column3":3,"f":4}"#
    );
    let far_down = format!("a,,b\n{}1,x,2\n", "1,,2\n".repeat(1_100));
    assert!(load("", "t.csv", far_down).unwrap().ends_with(r#"{"a":1,"column2":"x","b":2}"#));
    // A comma in a cell must not pass for one more column.
    assert!(
        load("", "t.csv", "a,b,\nx,1,\ny,1,5,\n").unwrap_err().contains("line 3: the header has 2 cells")
    );
}

#[test]
fn a_file_of_endless_columns_is_refused() {
    let members = String::from_iter((0..100_001).map(|at| format!("\"{at}\": 1, ")));
    for (name, text) in [("t.csv", "a,".repeat(100_000)), ("t.jsonl", format!("{{{members}\"x\": 1}}"))] {
        let refusal = load_with("key: x", name, text, &[("delimiter", ",")]).unwrap_err();
        assert!(refusal.ends_with("line 1: a file can have at most 100000 columns"), "{refusal}");
    }
}

#[test]
fn a_table_with_no_header() {
    let read = |declaration| load_with(declaration, "t.csv", "1;a\n2;b\n", &[("headerRow", "0")]).unwrap();
    assert!(read("").starts_with(r#"{"column1":1,"column2":"a"}"#));
    assert!(read("columns: {id: text, x: text}").starts_with(r#"{"id":"1","x":"a"}"#));
    assert!(read("columns: {column2: text}").starts_with(r#"{"column2":"a","column1":1}"#));
}

#[test]
fn a_lone_cell_that_does_not_fit_its_column_is_passed_over() {
    let text = "day,amount\nJanuary,\n2026-01-15,1.50\nFebruary\n2026-02-01,2.00\n,Page 1 of 1\n\"Not advice, really.\"\n";
    for declaration in ["", "columns: {day: date, amount: decimal(2)}"] {
        assert_eq!(bare(load(declaration, "t.csv", text)), "2026-01-15,1.50 2026-02-01,2.00");
        let said = warnings(declaration, "t.csv", text);
        assert_eq!(said.matches("is passed over").count(), 4, "{said}");
    }
    assert_eq!(rows("id;x\n1;a, b, c\nEND\n"), "1,a, b, c");
    let many = format!("id,x\n{}", "1,a\nsection\n".repeat(9));
    assert!(
        warnings("", "t.csv", many)
            .ends_with("line 19: 9 lines in all are passed over, of which this is the last")
    );
}

#[test]
fn a_lone_cell_that_could_be_a_value_is_never_passed_over() {
    assert_eq!(rows("id,x\n1,a\n2.5,\n"), "1.0,a 2.5,null");
    assert_eq!(rows("id,x\n1,a\n007,\n"), "1,a 007,null");
    assert_eq!(rows("name,x\nAnn,1\nBob,\n"), "Ann,1 Bob,null");
    assert_eq!(rows("id\n1\n2\nthree\n"), "1 2 three");
    // Only a later row shows that the column is text.
    assert!(rows(&format!("id,x\n{}B,\nC,c\n", "1,a\n".repeat(1_100))).ends_with("1,a B,null C,c"));
    for text in ["id,x\n1,a\n2\n", "name,x\nAnn,1\nBob\n", "id,x,y\n1,a,b\nEND,x\n"] {
        assert!(load("", "t.csv", text).unwrap_err().contains("line 3: the header has"), "{text}");
    }
}

#[test]
fn a_line_that_looks_like_data_is_kept_or_refused() {
    for code in ["A-7", "2x", "ORDER12", "5 kg"] {
        let text = format!("sku,n\n100,1\n{code},\n102,3\n");
        assert_eq!(bare(load("key: sku", "t.csv", &text)), format!("100,1 102,3 {code},null"));
        assert!(load("columns: {sku: int}", "t.csv", &text).unwrap_err().contains("line 3: column `sku`"));
    }
    for damaged in [
        "\"2026-01-02,\"\"Smith, J\"\",200\"\n2026-01-04,d,2\n",
        "2026-01-02;b;2\n2026-01-04,d,2\n",
        "2026-01-02\tb\t2\n",
        "2026-01-02 b 2\n",
        "2026-01-0",
        "202",
    ] {
        let refusal = load("", "t.csv", format!("d,v,n\n2026-01-01,a,1\n{damaged}")).unwrap_err();
        assert!(refusal.contains("line 3: the header has 3 cells"), "{refusal}");
    }
    assert_eq!(rows("d,n\n2026-02-28,1\n2026-02-30,\n"), "2026-02-28,1 2026-02-30,null");

    assert_eq!(rows("d,n\n2026-01\n2026-01-05,1\nQ2,\n2027,\n200 rows\n"), "2026-01-05,1");
    assert_eq!(rows("id,n\nQ1,\n2026-01-05,\n7,1\n\"1,200 rows\"\n(1 row)\nPage 1 of 1\n"), "7,1");
}

#[test]
fn a_disclaimer_below_a_column_of_text_is_passed_over() {
    let table = "name,n\nAnn,1\nBob,2\n";
    for footer in [
        "\n\"The data in this file is for your own use, and is not advice.\"\n\nDownloaded 01/31/2026\n",
        "Past results do not tell of future ones.,\nAcme,\n",
        "Generated by SAP on 2026-01-01\n",
        "***END OF FILE***,\n",
        "(2 rows)\n",
    ] {
        assert_eq!(rows(&format!("{table}{footer}")), "Ann,1 Bob,2");
        assert!(warnings("", "t.csv", format!("{table}{footer}")).contains("is passed over"));
    }
    for (last, is_warned_of) in [("Bank of New York", true), ("Mary Jane Watson", false)] {
        let text = format!("{table}{last},\n");
        assert_eq!(rows(&text), format!("Ann,1 Bob,2 {last},null"));
        assert_eq!(warnings("", "t.csv", text).contains("line 4: this looks like a footer"), is_warned_of);
    }
    // A sentence is a row where others follow it, or are like it.
    let task = "Ask the bank to send the papers again.";
    assert_eq!(rows(&format!("{table}{task},\nCy,3\n")), format!("Ann,1 Bob,2 {task},null Cy,3"));
    assert_eq!(rows(&format!("task,n\n{task},1\n{task},\n")), format!("{task},1 {task},null"));
    assert!(load("", "t.csv", format!("{table}Carl von Linde;3\n")).unwrap_err().contains("line 4"));
}

#[test]
fn totals_and_subtotals_are_passed_over() {
    for (text, expected) in [
        ("id,x,n\n1,$10.50,1\n2,($4.00),2\nTOTAL:,$6.50,3\n", "1,10.50,1 2,-4.00,2"),
        ("r;x\na;1.000,5\nb;2\nSumme;1.002,5\n", "a,1000.5 b,2.0"),
        ("r,x\na,0.1234567\nb,0.2\nTotal,0.32345670000000004\n", "a,0.1234567 b,0.2"),
        ("r,c,x\nN,a,1\nN,b,2\nN Total,,3\nS,c,4\nS,Subtotal,4\nGrand Total,,7\n", "N,a,1 N,b,2 S,c,4"),
        ("r,x\na,1\nTotal a,1\nb,2\nSubtotal,2\nTotal,3\nc,4\nTotal,4\nGrand total,7\n", "a,1 b,2 c,4"),
        ("y,r,x\n2026,a,1\n2026,b,2\n2026,** Total **,3\n", "2026,a,1 2026,b,2"),
        ("r,x\na,1\n\nb,2\nc,3\nTotal (2 rows),5\n", "a,1 b,2 c,3"),
        ("r,x\nAnn,10\nTotal for Ann,10\nBob,20\nBob,5\nTotal for Bob,25\nTOTAL,35\n", "Ann,10 Bob,20 Bob,5"),
        ("r,c,u,x\na,b,EUR,1\nc,d,EUR,2\nTotal,2 items,EUR,3\n", "a,b,EUR,1 c,d,EUR,2"),
        ("r,c,x\na,b,1\nc,d,4\nTotal,2,5\n", "a,b,1 c,d,4"),
        ("d,r,x\n2026-01-01,a,1\n2026-01-01,b,2\n2026-01-01,Total,3\n", "2026-01-01,a,1 2026-01-01,b,2"),
        ("r,x\na,5\nb,-5\nTotal,0\n", "a,5 b,-5"),
    ] {
        assert_eq!(rows(text), expected);
        assert!(
            warnings("", "t.csv", text).contains("this is a total of the rows above it, and is passed over")
        );
    }
    let long = format!("id,x\n{}Total,2200\n", "1,2\n".repeat(1_100));
    assert_eq!(load("columns: {id: int}", "t.csv", long).unwrap().lines().count(), 1_100);
}

#[test]
fn totals_are_known_in_other_languages() {
    let labels = "Итого ИТОГО: Всего РАЗОМ Razem Summa 总计 合计 Celkem Toplam Ergebnis Gesamt Overall Σύνολο Összesen";
    for label in labels.split(' ').chain(["Nord Ergebnis", "Север Итог", "Genel Toplam"]) {
        assert_eq!(rows(&format!("r,x\na,10\nb,5\n{label},15\n")), "a,10 b,5", "{label}");
    }
}

#[test]
fn a_last_row_of_sums_is_warned_of_whatever_its_label() {
    for (text, is_warned_of) in [
        ("r,x,y\na,1.50,1\nb,2,4\nCyfanswm,3.50,5\n", true),
        ("r,x,y\na,1.50,1\nb,2,4\n,3.50,\n", true),
        ("r,x,y\na,1.50,1\nb,2,4\nc,3.50,6\n", false),
        ("r,x\na,0\nb,7\nc,7\n", false),
        ("r,x\na,1\nb,2\nc,3\n", false),
        ("r,d,x\na,2026-01-01,4\nb,2026-01-02,5\nc,2026-01-03,9\n", false),
    ] {
        assert_eq!(load("", "t.csv", text).unwrap().lines().count(), 3);
        assert_eq!(
            warnings("", "t.csv", text).contains("line 4: this last row has the sums"),
            is_warned_of,
            "{text}"
        );
    }
}

#[test]
fn a_row_that_is_only_called_a_total_is_kept() {
    for (text, last, is_warned_of) in [
        ("r,x\na,1\nb,2\nTotal,4\n", "Total,4", true),
        ("r,x,y\na,1,1\nb,2,1\nTotal,3,9\n", "Total,3,9", true),
        ("d,r,c,x\n2026-01-05,Shell,Fuel,-50\n2026-01-12,Total,Fuel,-50\n", "Total,Fuel,-50", true),
        ("d,r,c,x\n2026-01-05,Shell,Fuel,-50\n2026-01-05,Total,Fuel,-50\n", "Total,Fuel,-50", true),
        ("d,r,x\n2026-01-05,a,20\n2026-01-06,b,30\n2026-01-06,Total,50\n", "Total,50", true),
        ("r,c,x\nLee,Ann,0\nSum,Wei,0\n", "Sum,Wei,0", true),
        ("r,c,x\nLee,Ann,1\nLi,Bo,4\nSum,Wei,5\n", "Sum,Wei,5", true),
        ("r,x\nLee,0\nLi,0\nSum,0\n", "Sum,0", true),
        ("r,x\nTotal,0\n", "Total,0", true),
        ("r,x\na,1.5\nb,2\nTotal,2\n", "Total,2.0", true),
        ("d,r,x\n2026-01-01,a,1\n2026-01-02,b,2\n2026-01-03,Total Wine,3\n", "Total Wine,3", true),
        ("r,x\na,1\nb,2\nTotal Wine,9\n", "Total Wine,9", false),
        ("r,x\na,1\nb,2\nTotally,3\n", "Totally,3", false),
        ("r,x\na,1\nb,2\nc,3\n", "c,3", false),
    ] {
        assert!(rows(text).ends_with(last), "{text}");
        assert_eq!(warnings("", "t.csv", text).contains("looks like a total"), is_warned_of, "{text}");
    }
}

#[test]
fn quotes_that_swallow_rows_are_refused() {
    for text in [
        "id\tx\n1\t\"Big Tom\n2\tplain\n3\tpipe 20\"\n",
        "id,x,n\r\n1,\"a,5\r\n2,b\",6\r\n",
        "id,x\n1,\"\n2,\"\n",
        "a,b\nAnn,\"Big\nBob,20\"\n",
        "a,b\nx,\"one\ny,two\nz,three\"\n",
    ] {
        let refusal = load("", "t.csv", text).unwrap_err();
        assert!(refusal.contains("line 2: a quote") && refusal.contains("`quote`"), "{refusal}");
        let count = |quote| load_with("", "t.csv", text, &[("quote", quote)]).unwrap().lines().count();
        assert_eq!((count("none"), count("double")), (text.lines().count() - 1, 1));
    }
    for text in [
        "id,x\n1,\"1 Main St\nSpringfield, IL\"\n",
        "a,x\nAnn,\"1 Main St\nSpringfield, IL\"\n",
        "id,x\n1,\"a\nb\n\"\n",
    ] {
        assert_eq!(load("", "t.csv", text).unwrap().lines().count(), 1);
    }
}

#[test]
fn backslashes_escape_when_asked_to() {
    let text = "a,b\n\"x \\\"y\\\" \\\\\",\\N\nc\\,d\\te,\"\\N \"\"\"\n";
    let expected = [r#"{"a":"x \"y\" \\","b":null}"#, r#"{"a":"c,d\te","b":"\\N \""}"#];
    assert_eq!(load_with("", "t.csv", text, &[("escape", "backslash")]).unwrap(), expected.join("\n"));
    assert!(load("", "t.csv", text).unwrap_err().contains("set the option `escape` to `backslash`"));
}

#[cfg(feature = "xlsx")]
mod worksheets {
    use rust_xlsxwriter::{Format, Workbook, Worksheet};

    use super::{bare, load, warnings};

    fn workbook(fill: impl FnOnce(&mut Worksheet)) -> Vec<u8> {
        let mut book = Workbook::new();
        fill(book.add_worksheet());
        book.save_to_buffer().unwrap()
    }

    #[test]
    fn a_cell_keeps_its_own_type() {
        let book = workbook(|sheet| {
            sheet.write_row(0, 0, ["code", "kg", "mixed"]).unwrap();
            sheet.write_column(1, 0, ["1.1", "1.10"]).unwrap();
            sheet.write(1, 1, 1.234).unwrap().write(2, 1, "0,5").unwrap();
            sheet.write(1, 2, 12).unwrap().write(2, 2, "007").unwrap();
        });
        let expected =
            [r#"{"code":"1.1","kg":1.234,"mixed":12}"#, r#"{"code":"1.10","kg":0.500,"mixed":"007"}"#];
        assert_eq!(load("", "t.xlsx", &book).unwrap(), expected.join("\n"));
        let said = warnings("", "t.xlsx", &book);
        assert!(
            said.contains("`code` looks like numbers") && said.contains("`mixed` has cells of several"),
            "{said}"
        );
        let declared = load("columns: {code: decimal(2), kg: float, mixed: text}", "t.xlsx", &book);
        assert!(declared.unwrap().starts_with(r#"{"code":1.10,"kg":1.234,"mixed":"12"}"#));
    }

    #[test]
    fn a_date_before_the_epoch_is_a_date() {
        let book = workbook(|sheet| {
            let format = |code| Format::new().set_num_format(code);
            sheet.write_row(0, 0, ["day", "at", "clock"]).unwrap();
            for (row, [day, at, clock]) in (1..).zip([[-243.0, -1.25, 0.5], [46_023.0, -0.25, 0.75]]) {
                sheet.write_with_format(row, 0, day, &format("yyyy-mm-dd")).unwrap();
                sheet.write_with_format(row, 1, at, &format("yyyy-mm-dd hh:mm")).unwrap();
                sheet.write_with_format(row, 2, clock, &format("hh:mm")).unwrap();
            }
        });
        assert_eq!(
            bare(load("", "t.xlsx", book)),
            "1899-05-01,1899-12-28T18:00:00Z,12:00:00 2026-01-01,1899-12-29T18:00:00Z,18:00:00"
        );
    }

    #[test]
    fn totals_and_notes_are_passed_over() {
        let book = workbook(|sheet| {
            sheet.write_row(0, 1, ["id", "x"]).unwrap().write_column(1, 1, [1, 2]).unwrap();
            sheet.write_column(1, 2, [0.1, 0.2, 0.1 + 0.2]).unwrap().write(3, 1, "Total").unwrap();
            sheet.write(5, 0, "Source: us").unwrap().write(6, 1, "Not audited").unwrap();
        });
        assert_eq!(bare(load("", "t.xlsx", book)), "1,0.1 2,0.2");
    }
}
