//! Amounts, codes, nulls and times, as exports write them.

use crate::support::{load, load_with, warnings};

fn table(cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("0,\"{cell}\"\n"));
    format!("n,x\n{}", String::from_iter(rows))
}

fn values(loaded: &str) -> String {
    loaded
        .replace(r#""n":0,"#, "")
        .replace(r#","n":0"#, "")
        .replace(r#"{"x":"#, "")
        .replace('}', "")
        .replace('\n', " ")
}

/// The values that a CSV column of these cells loads as, or why it does not.
fn column_with(ty: &str, cells: &[&str], options: &[(&str, &str)]) -> String {
    let loaded = load_with(&format!("columns: {{x: {ty}}}"), "t.csv", table(cells), options);
    loaded.map_or_else(|refusal| refusal, |loaded| values(&loaded))
}

fn column(cells: &[&str]) -> String {
    column_with("any", cells, &[])
}

#[test]
fn amounts_are_numbers_whether_declared_or_not() {
    for (cells, expected) in [
        (
            &["$400.00", "($1,200.50)", "-$5", "$-6", "$(7.00)", "$ -", "$.50"][..],
            "400.00 -1200.50 -5.00 -6.00 -7.00 0.00 0.50",
        ),
        (
            &["1.234,50 €", "-3,00\u{a0}€", "(2,25 €)", "€ 4,00-", "5,00- €"],
            "1234.50 -3.00 -2.25 -4.00 -5.00",
        ),
        (&["12.50-", "+3", "(4)", "+12,345.67", "1.25+"], "-12.50 3.00 -4.00 12345.67 1.25"),
        (&["R$ 1.200,00", "-R$ 3,10"], "1200.00 -3.10"),
        (&["CHF 1'200.50", "7.00 CHF"], "1200.50 7.00"),
        (&["5%", "(12 %)", "100%", "-1200%"], "0.05 -0.12 1.00 -12.00"),
    ] {
        assert_eq!(column(cells), expected);
        assert_eq!(column_with("decimal(2)", cells, &[]), expected);
    }
    assert_eq!(column(&["45.5%", "0.1%"]), "0.455 0.001");
    assert_eq!(column(&["45,5 %"]), "0.455");
    assert_eq!(column(&["$1,200", "$95"]), "1200 95");
    assert!(column(&["€1.200", "€95"]).contains("could have decimals or thousands"));
}

#[test]
fn a_point_before_three_digits_of_money_is_ambiguous() {
    for cells in [["$15.000", "$990"], ["US$ 15.000", "US$ 990"], ["£1.234", "£5"]] {
        assert!(column(&cells).contains("could have decimals or thousands"), "{cells:?}");
    }
    assert_eq!(column_with("any", &["$15.000", "$990"], &[("decimal", "comma")]), "15000 990");
    assert_eq!(column(&["$15.000", "$1.250.000"]), "15000 1250000");
    assert_eq!(column(&["$3.499", "$3.50"]), "3.499 3.500");
}

#[test]
fn iso_codes_are_currencies_unless_they_read_as_words() {
    for code in ["AED", "SAR", "ILS", "TRY", "THB", "PHP", "MYR", "RON", "ZWG"] {
        assert_eq!(column(&[&format!("{code} 5.00"), &format!("-1,200 {code}")]), "5.00 -1200.00");
    }
    for cell in ["ABC 5", "TOP 10", "PHP 8.1", "AED5"] {
        assert_eq!(column(&[cell]), format!("\"{cell}\""));
    }
    assert_eq!(column_with("int", &["PHP 500"], &[]), "500");
}

#[test]
fn what_only_looks_like_an_amount_stays_text() {
    for cell in
        ["+1234567", "+44 207 946 000", "18+", "(5", "-5-", "(-5)", "$5%", "EUR100", "5 kg", "$", "(007)"]
    {
        assert_eq!(column(&[cell]), format!("\"{cell}\""));
    }
    assert_eq!(column(&["+123456"]), "123456");
    assert_eq!(column_with("int", &["+1234567", "0012-"], &[]), "1234567 -12");
}

#[test]
fn currencies_are_never_mixed_in_numbers() {
    let far_apart = [vec!["$5"; 1_100], vec!["€5"]].concat();
    for cells in [&["$5", "6", "€5"][..], &["$5", "US$5"], &["$5", "5%"], &far_apart] {
        assert!(column(cells).starts_with("\"$5\" "));
        assert!(warnings("", "t.csv", table(cells)).contains("is text because of"));
        assert!(column_with("decimal(2)", cells, &[]).contains("but earlier cells are in `$`"));
    }
}

#[test]
fn digits_that_a_float_would_lose_make_a_decimal() {
    assert_eq!(column(&["1.234567890123456789", "2"]), "1.234567890123456789 2.000000000000000000");
    assert_eq!(column(&["9007199254740993", "1e2"]), "9007199254740993 100");
    assert_eq!(column(&["0.30000000000000004", "1.000000000000000056e-01"]), "0.30000000000000004 0.1");
    let far_down = [vec!["0.1234567"; 1_100], vec!["0.123456789012345678"]].concat();
    assert!(column(&far_down).ends_with(" 0.123456700000000000 0.123456789012345678"));
    assert_eq!(column_with("decimal(18)", &["1.234567890123456789"], &[]), "1.234567890123456789");
    assert_eq!(column_with("float", &["0.100000000000000001"], &[]), "0.1");
    assert!(warnings("", "t.csv", table(&["0.100000000000000001", "1e60"])).contains("is rounded to floats"));
}

#[test]
fn a_code_that_is_read_as_a_number_or_a_date_is_warned_of() {
    let far_down = [vec!["3.9"; 1_100], vec!["3.10"]].concat();
    for cells in [
        &["3.10", "3.1"][..],
        &["3.9", "3.10"],
        &["2", "2.0"],
        &["5", "12E12"],
        &["20-11-45"],
        &["555 123 456"],
        &far_down,
    ] {
        let said = warnings("", "t.csv", table(cells));
        assert!(said.contains("column `x`") && said.contains("declare the column `text`"), "{said}");
        assert_eq!(warnings("columns: {x: text}", "t.csv", table(cells)), "");
    }
    for cells in [
        &["3.10", "3.25"][..],
        &["3.1", "3.25", "3"],
        &["3.50", "3", "4.5"],
        &["1.5E+10", "1e-05"],
        &["31/01/26"],
    ] {
        assert_eq!(warnings("", "t.csv", table(cells)), "");
    }
    assert!(warnings("", "t.csv", table(&["5%", "10"])).contains("`10` is among percentages"));
}

#[test]
fn marks_for_null() {
    assert_eq!(column(&["1", "\\N", ".", "-"]), "1 null null null");
    assert_eq!(column(&["a", "-"]), r#""a" "-""#);
    assert_eq!(column_with("date", &["-", "\\N"], &[]), "null null");
    let nulls = [("nulls", "-999, none")];
    assert_eq!(column_with("any", &["1", "-999", "none"], &nulls), "1 null null");
    assert_eq!(column_with("any", &["a", "none"], &nulls), r#""a" null"#);
}

#[test]
fn a_declared_column_takes_compact_dates() {
    assert_eq!(column(&["20260701"]), "20260701");
    assert_eq!(column_with("date", &["20260701", "2026-07-02 UTC"], &[]), r#""2026-07-01" "2026-07-02""#);
    for cell in ["20260701T093000Z", "20260701093000", "20260701 09:30", "2026-07-01 11:30:00 +0200 CEST"] {
        assert_eq!(column_with("timestamp", &[cell], &[]), r#""2026-07-01T09:30:00Z""#);
    }
    assert_eq!(column_with("{type: timestamp, unit: s}", &["20260701"], &[]), r#""1970-08-23T11:58:21Z""#);
    assert!(column_with("date", &["20261301"], &[]).contains("does not fit the type date"));
}

#[test]
fn tz_is_the_zone_of_times_that_have_no_offset() {
    let zone = [("tz", "America/New_York")];
    let cells = [
        "2026-07-01 01:30:00",
        "1/15/2026 1:30 AM",
        "2026-07-01",
        "2026-07-01T01:30:00Z",
        "2026-07-01 01:30 UTC",
    ];
    let expected = ["07-01T05:30", "01-15T06:30", "07-01T04:00", "07-01T01:30", "07-01T01:30"];
    let expected = expected.map(|time| format!("\"2026-{time}:00Z\"")).join(" ");
    assert_eq!(column_with("any", &cells, &zone), expected);
    assert_eq!(column_with("timestamp", &cells, &zone), expected);
    assert_eq!(column_with("any", &["2026-07-01"], &zone), r#""2026-07-01""#);
    assert_eq!(column_with("date", &["2026-07-01 00:00:00"], &zone), r#""2026-07-01""#);
    assert_eq!(column_with("any", &["2026-11-01 01:30"], &zone), r#""2026-11-01T05:30:00Z""#);
    assert_eq!(column_with("any", &["2026-07-01 01:30"], &[("tz", "+05:30")]), r#""2026-06-30T20:00:00Z""#);
    assert!(column_with("any", &["1"], &[("tz", "Mars/Olympus")]).contains("`tz` must be a zone"));
}

/// The values that a JSON column loads as.
fn json_column(ty: &str, cells: &[&str], options: &[(&str, &str)]) -> String {
    let text = String::from_iter(cells.iter().map(|cell| format!("{{\"x\": {cell}}}\n")));
    let loaded = load_with(&format!("columns: {{x: {ty}}}"), "t.jsonl", text, options);
    loaded.map_or_else(|refusal| refusal, |loaded| values(&loaded))
}

#[test]
fn json_strings_are_times_only_if_all_of_them_are() {
    let (date, time) = (r#""2026-01-01""#, r#""2026-01-01T12:00:00+05:00""#);
    assert_eq!(
        json_column("any", &["null", date, time], &[]),
        r#"null "2026-01-01T00:00:00Z" "2026-01-01T07:00:00Z""#
    );
    assert_eq!(json_column("any", &[time, "1.5", "[1]"], &[]), r#""2026-01-01T07:00:00Z" 1.5 [1]"#);
    for other in [r#""soon""#, r#""""#, r#""31/01/2026""#, r#""12""#] {
        assert_eq!(json_column("any", &[time, other], &[]), format!("{time} {other}"));
        assert_eq!(json_column("any", &[other, time], &[]), format!("{other} {time}"));
    }
    assert_eq!(json_column("text", &[time], &[]), time);
    assert_eq!(
        json_column("any", &[r#""2026-01-01 01:00""#], &[("tz", "Europe/Paris")]),
        r#""2026-01-01T00:00:00Z""#
    );
    let undeclared = load("", "t.json", format!(r#"[{{"b": "5", "a": 1}}, {{"c": {time}, "b": "6"}}]"#));
    assert_eq!(
        undeclared.unwrap(),
        "{\"b\":\"5\",\"a\":1,\"c\":null}\n{\"b\":\"6\",\"a\":null,\"c\":\"2026-01-01T07:00:00Z\"}"
    );
}

#[test]
fn declared_json_columns_take_a_tables_spellings() {
    let dates = [r#""03\/02\/2026""#, r#""28/01/2026""#, r#""20260701""#, "20260702", r#""NA""#];
    assert_eq!(
        json_column("date", &dates, &[]),
        r#""2026-02-03" "2026-01-28" "2026-07-01" "2026-07-02" null"#
    );
    assert!(json_column("date", &dates[..1], &[]).contains("set the option `dateOrder`"));
    assert_eq!(json_column("timestamp", &[r#""2026-07-01 09:30:00 UTC""#], &[]), r#""2026-07-01T09:30:00Z""#);
    assert_eq!(
        json_column("decimal(2)", &[r#""($1,200.5)""#, "2.25", r#""""#, r#""3""#], &[]),
        "-1200.50 2.25 null 3.00"
    );
    assert_eq!(json_column("bool", &[r#""TRUE""#, "false"], &[]), "true false");
    assert_eq!(json_column("float", &[r#""NaN""#], &[]), r#""NaN""#);
    assert!(json_column("int", &[r#""many""#], &[]).contains("line 1: column `x`"));
    assert!(json_column("any", &["NaN"], &[]).contains("JSON has no `NaN`"));
}
