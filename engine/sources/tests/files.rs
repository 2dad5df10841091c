//! What files load as, and what is said of those that cannot be loaded.

use tallyflow::{Engine, Pipeline, Transaction};
use tallyflow_sources::File;

/// The rows as JSON, a line each, or the refusal.
fn load(declaration: &str, name: &str, bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let run = || -> Result<String, Box<dyn std::error::Error>> {
        let pipeline = Pipeline::from_yaml(&format!("{{datasets: {{t: {{{declaration}}}}}, from: t}}"))?;
        let mut data = Transaction::new();
        File::read(name, bytes.as_ref())?.load(&pipeline, "t", &mut data)?;
        let snapshot = Engine::builder().run_once(&pipeline, "main", data, &Default::default())?;
        Ok(Vec::from_iter(snapshot.rows.iter().map(ToString::to_string)).join("\n"))
    };
    run().map_err(|error| error.to_string())
}

/// The values that a CSV column of these cells loads as.
fn column(cells: &[&str]) -> String {
    let loaded =
        load("", "t.csv", String::from_iter(["x"].iter().chain(cells).map(|cell| format!("0,{cell}\n"))))
            .unwrap();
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
    assert_eq!(column(&["+4420"]), r#""+4420""#);
    assert_eq!(column(&["1", "one", "NA", " padded "]), r#""1" "one" "NA" " padded ""#);
    assert_eq!(column(&[&"9".repeat(39)]), format!("\"{}\"", "9".repeat(39)));
    // No one float is both of these.
    assert_eq!(column(&["9007199254740993", "1e0"]), r#""9007199254740993" "1e0""#);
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
    let refused: [(&str, &[u8], &str); 12] = [
        (
            "t.csv",
            b"id,x\r\n1,\"a\r\nb\"\r\n\r\n2\r\n",
            "t.csv, line 5: the header has 2 cells, but this row has 1",
        ),
        ("t.csv", b"id,x\n1,a\n2,\"b\n3,c\n", "t.csv, line 3: a quote in this row is never closed"),
        ("t.csv", b"id,x\n1,a\n1,b\n", "t.csv, line 3: the key 1 was already used at t.csv, line 2"),
        ("t.csv", b"id,x\n1.5,a\n", "t.csv, line 2: column `id`: the text \"1.5\" does not fit the type int"),
        ("t.csv", b"id,x\n,a\n", "t.csv, line 2: the key `id` of `t` is missing or null"),
        (
            "t.tsv",
            b"id\tx\n1\t\"a\n2\t5\" nail\n",
            "t.tsv, line 2: a quoted cell in this row has text after its closing quote; write a quote within it twice",
        ),
        ("t.csv", b"id,id\n", "t.csv, line 1: two columns are called `id`"),
        (
            "t.csv",
            b"id;x\n1;a\n",
            "t.csv, line 1: the header is split by ';', but cells must be split by ','",
        ),
        ("t.csv", b"id,x\n1,caf\xe9\n", "t.csv, line 2: this is not UTF-8 text; save the file as UTF-8"),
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
        (
            "t.jsonl",
            "{\"id\": 1, \"x\": \"a\\\"\\u00e9\", \"j\": [1.5, {\"a\": null}]}\n{\"id\": 2e0, \"d\": -0.1}\n",
        ),
    ];
    let (mut rng, mut loaded) = (fastrand::Rng::with_seed(1), 0);
    for (name, sample) in samples.iter().cycle().take(1_000) {
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..rng.u32(1..3) {
            let at = rng.usize(..bytes.len() - 2);
            bytes.splice(at..at + rng.usize(..3), rng.choice(*b"\"\\,:{}[]\r\n.-e09 \xff"));
        }
        match load("key: id, columns: {j: json}", name, bytes) {
            Ok(_) => loaded += 1,
            Err(message) => assert!(message.starts_with(&format!("{name}, line ")), "{message}"),
        }
    }
    assert!((100..900).contains(&loaded), "{loaded}");
}
