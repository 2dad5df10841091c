//! What files load as, and what is said of those that cannot be loaded.

use crate::support::{damage, load, load_with};

/// The values that a CSV column of these cells loads as.
fn column(cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("0,\"{cell}\"\n"));
    let loaded =
        load("", "t.csv", format!("0,x\n{}", String::from_iter(rows))).unwrap_or_else(|refusal| refusal);
    loaded.replace(r#"{"0":0,"x":"#, "").replace('}', "").replace('\n', " ")
}

#[test]
fn a_type_is_inferred_from_the_whole_column() {
    assert_eq!(column(&["1", "", "-20"]), "1 null -20");
    assert_eq!(column(&["1", "2.5", "0.125"]), "1.000 2.500 0.125");
    assert_eq!(column(&["1", "0.1234567"]), "1.0 0.1234567");
    assert_eq!(column(&["1e3", "2"]), "1000.0 2.0");
    assert_eq!(column(&["1", "18446744073709551616"]), "1 18446744073709551616");
    assert_eq!(column(&["1", " 2 ", "NA", "n/a", "NaN", "null"]), "1 2 null null null null");
    assert_eq!(column(&["TRUE", "false"]), "true false");
    assert_eq!(
        column(&["2026-03-01", "2026-03-01 09:30"]),
        r#""2026-03-01T00:00:00Z" "2026-03-01T09:30:00Z""#
    );
}

#[test]
fn a_column_that_would_lose_something_as_numbers_stays_text() {
    assert_eq!(column(&["12", "007"]), r#""12" "007""#);
    assert_eq!(column(&["+442079460000"]), r#""+442079460000""#);
    assert_eq!(column(&["1", "one", "NA", " padded "]), r#""1" "one" "NA" " padded ""#);
    assert_eq!(column(&[&"9".repeat(39)]), format!("\"{}\"", "9".repeat(39)));
}

#[test]
fn numbers_are_read_as_people_write_them() {
    assert_eq!(column(&["1,234.5", "12,34,567", "-3"]), "1234.5 1234567.0 -3.0");
    assert_eq!(column(&["1.234,5", "1 000", "−0,25", "1.000.000"]), "1234.50 1000.00 -0.25 1000000.00");
    assert_eq!(column(&["1'234.5", "1\u{a0}000"]), "1234.5 1000.0");
    assert_eq!(column(&["1,5e3", "2"]), "1500.0 2.0");
    assert_eq!(column(&["1", "-inf"]), r#"1.0 "-Infinity""#);
    assert_eq!(column(&["1.234"]), "1.234");
    for text in ["192.168.100.200", "1,2,3", "12,34.5", "1.2.3", "5,", "1 2", "-", ".", "1e", "e1"] {
        assert_eq!(column(&[text]), format!("\"{text}\""));
    }
    assert_eq!(column(&["1.5", "1,5"]), r#""1.5" "1,5""#);
}

#[test]
fn dates_are_read_as_people_write_them() {
    for spelling in [
        "2026/1/31",
        "31/01/2026",
        "1/31/26",
        "31.1.2026",
        "31-Jan-26",
        "January 31st, 2026",
        "Sat, 31 Jan 2026",
    ] {
        assert_eq!(column(&[spelling]), r#""2026-01-31""#, "{spelling}");
    }
    for spelling in
        ["31.01.2026 21:05", "1/31/2026 9:05:00 PM", "31 Jan 2026 22:05:00 +0100", "2026-01-31 21:05:00 UTC"]
    {
        assert_eq!(column(&[spelling]), r#""2026-01-31T21:05:00Z""#, "{spelling}");
    }
    assert_eq!(column(&["01/02/2026", "13/02/2026"]), r#""2026-02-01" "2026-02-13""#);
    assert_eq!(column(&["01.02.2026"]), r#""2026-02-01""#);
    assert_eq!(column(&["13/02/2026", "02/13/2026"]), r#""13/02/2026" "02/13/2026""#);
    assert_eq!(column(&["1.2.26"]), r#""1.2.26""#);
}

#[test]
fn what_is_ambiguous_is_settled_by_another_column_or_by_an_option() {
    let cases = [
        (
            "x\n01/01/2026\n01/02/2026\n",
            "line 3: column `x`: `01/02/2026`",
            ("dateOrder", "mdy"),
            "2026-01-02",
        ),
        ("x,y\n\"1,234\",a\n", "line 2: column `x`: `1,234`", ("decimal", "point"), ":1234,"),
        ("x;y\n1.234;a\n", "line 2: column `x`: `1.234`", ("decimal", "comma"), ":1234,"),
    ];
    for (text, place, (key, value), settled) in cases {
        let refusal = load("", "t.csv", text).unwrap_err();
        assert!(refusal.contains(place) && refusal.contains(&format!("`{key}`")), "{refusal}");
        assert!(load_with("", "t.csv", text, &[(key, value)]).unwrap().contains(settled));
        assert!(load("columns: {x: text}", "t.csv", text).is_ok());
    }
    assert_eq!(load("", "t.csv", "x;y\n1.234;0,5\n").unwrap(), r#"{"x":1234,"y":0.5}"#);
    assert_eq!(
        load("", "t.csv", "x,y\n1/2/2026,1/13/2026\n").unwrap(),
        r#"{"x":"2026-01-02","y":"2026-01-13"}"#
    );
}

#[test]
fn a_cell_far_down_counts_as_much_as_the_first() {
    for (usual, last, first) in [
        ("1", "0.5", "1.0"),
        ("1", "y", "\"1\""),
        ("", "2", "null"),
        ("1.234", "0,5", "1234.0"),
        ("1/2/2026", "1/13/2026", "\"2026-01-02\""),
        ("2026-01-02", "2026-01-02 10:00", "\"2026-01-02T00:00:00Z\""),
    ] {
        let cells = [vec![usual; 1_100], vec![last]].concat();
        let loaded = column(&cells);
        assert_eq!(
            (loaded.split(' ').next(), loaded.split(' ').count()),
            (Some(first), cells.len()),
            "{last}"
        );
    }
}

#[test]
fn declared_columns_are_converted_and_not_inferred() {
    let declared = "columns: {code: text, price: decimal(2), ok: bool, tags: json}";
    let loaded =
        load(declared, "t.csv", "\u{feff}code,price,ok,tags\r\n12,3,TRUE,\"[1, \"\"a\"\"]\"\r\n\r\n");
    assert_eq!(loaded.unwrap(), r#"{"code":"12","price":3.00,"ok":true,"tags":[1,"a"]}"#);
}

#[test]
fn every_format_gives_the_same_rows() {
    let files = [
        ("t.csv", "a,b\n1,\"x,\ny\"\n  \n2,\n,\n"),
        ("t.tsv", "a\tb\n1\t\"x,\ny\"\n2\t"),
        ("t.json", "[\n {\"a\": 1, \"b\": \"x,\\ny\"},\n {\"a\": 2}\n]"),
        ("t.jsonl", "{\"a\": 1, \"b\": \"x,\\ny\"}\n\n{\"a\": 2, \"b\": null}"),
        ("no extension", "{\"a\": 1, \"b\": \"x,\\ny\"}\r\n{\"a\": 2}\r\n"),
    ];
    for (name, text) in files {
        assert_eq!(
            load("", name, text).unwrap(),
            "{\"a\":1,\"b\":\"x,\\ny\"}\n{\"a\":2,\"b\":null}",
            "{name}"
        );
        assert_eq!(load("", name, "").unwrap(), "");
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    let refused: [(&str, &[u8], &str); 10] = [
        (
            "t.csv",
            b"id,x\r\n1,\"a\r\nb\"\r\n\r\n2\r\n",
            "t.csv, line 5: the header has 2 cells, but this row has 1",
        ),
        ("t.csv", b"id,x\n1,a\n2,\"b\n3,c\n", "t.csv, line 3: a quote in this row is never closed"),
        ("t.csv", b"id,x\n1,a\n1,b\n", "t.csv, line 3: the key 1 was already used at t.csv, line 2"),
        ("t.csv", b"id,x\n1.5,a\n", "t.csv, line 2: column `id`: the decimal 1.5 does not fit the type int"),
        ("t.csv", b"id,x\n,a\n", "t.csv, line 2: the key `id` of `t` is missing or null"),
        (
            "t.tsv",
            b"id\tx\n1\t\"a\n2\t5\" nail\n",
            "t.tsv, line 2: a quoted cell in this row has text after its closing quote; write a quote within it twice",
        ),
        (
            "t.csv",
            b"\xef\xbb\xbfid,x\n1,caf\xc3\xa9\n2,caf\xe9\n",
            "t.csv, line 3: this is not UTF-8 text; the option `encoding` says what it is",
        ),
        ("t.json", b"[{\"id\": 1},\n 2]", "t.json, line 2: a row must be an object, not `2`"),
        ("t.jsonl", b"{\"id\": 1}\n{\"id\": }", "t.jsonl, line 2: not JSON: expected value at column 8"),
        (
            "t.jsonl",
            b"{\"id\": 1}\n{\"id\": 2, \"x\": [1e999]}\n{}",
            "t.jsonl, line 2: column `x`: the number 1e999 is too large",
        ),
    ];
    for (name, bytes, expected) in refused {
        assert_eq!(load("key: id, columns: {id: int}", name, bytes).unwrap_err(), expected);
    }
}

#[test]
fn damaged_files_are_loaded_or_refused_but_never_panic() {
    let samples = [
        ("t.csv", "id,x,d,j\n1,\"a,\"\"b\",2.50,[1]\n2,é,1e2,\n3,,2026-03-01,{}\n"),
        ("t.csv", "Title\n\nid;x;d\n1;1.234,5;31.01.2026 9:05\n2; -0,5 ;Feb 1, 2026\n"),
        (
            "t.jsonl",
            "{\"id\": 1, \"x\": \"a\\\"\\u00e9\", \"j\": [1.5, {\"a\": null}]}\n{\"id\": 2e0, \"d\": -0.1}\n",
        ),
    ];
    let (mut rng, mut loaded) = (fastrand::Rng::with_seed(1), 0);
    for (name, sample) in samples.iter().cycle().take(3_000) {
        let bytes = damage(sample.as_bytes(), &mut rng);
        match load("key: id, columns: {j: json}", name, bytes) {
            Ok(_) => loaded += 1,
            Err(message) => assert!(message.starts_with(&format!("{name}, line ")), "{message}"),
        }
    }
    assert!((300..2_700).contains(&loaded), "{loaded}");
}
