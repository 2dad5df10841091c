//! The value of each operator and function. Where PostgreSQL has one, the expected value is its documented result.

use serde_json::json;

use crate::support::*;

#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    let columns = json!({"day": "date", "ts": "timestamp"});
    let row = r#"{"day": "2024-01-31", "ts": "2026-03-01T09:30:15.25Z", "j": {"user": {"id": 7}, "tags": ["a", {"b": 1}]},
        "end": 5, "from": 2, "order": 3, "interval": 4, "left": 6, "two words": 8, "current_date": 9}"#;
    for (expr, expected) in cases {
        let stage = json!({"op": "project", "select": [{"as": "y", "expr": expr}]});
        let text = json!({"datasets": {"t": {"columns": columns}}, "from": "t", "pipe": [stage]}).to_string();
        assert_eq!(document(&text).insert(row).rows(), *expected, "{expr}");
    }
}

#[test]
fn arithmetic_keeps_ints_and_decimals_exact() {
    assert_values(&[
        ("1 + 2 * 3 - 4", "3"),
        ("10 - (4 - 3)", "9"),
        ("(1 + 2) * 3", "9"),
        ("0.1 + 0.20", "0.30"),
        ("1.5 * 1.50", "2.250"),
        ("0.3 / 0.1", "3.0"),
        ("7 / 2", "3.5"),
        ("-7 % 3", "-1"),
        ("7.5 % -2", "1.5"),
        ("1e0 + 1", "2.0"),
        ("1e308 * 10", "Infinity"),
        ("-9223372036854775808 % -1", "0"),
        ("9223372036854775808 - 1", "9223372036854775807"),
        ("9223372036854775807 + 1", "error overflow"),
        ("-(-9223372036854775808)", "error overflow"),
        ("99999999999999999999999999999999999999 + 1", "error overflow"),
        ("1 / 0.0", "error division_by_zero"),
        ("1e0 % 0", "error division_by_zero"),
        ("null / 0", "null"),
        ("'1' + 1", "error wrong_type"),
    ]);
}

#[test]
fn logic_has_three_values_and_stops_early() {
    assert_values(&[
        ("null and false", "false"),
        ("null or false", "null"),
        ("not null", "null"),
        ("not 1 = 2 and true", "true"),
        ("1 in (2, null)", "null"),
        ("1 not in (2, 3)", "true"),
        ("2 between 1 and null", "null"),
        ("0 not between 1 and null", "true"),
        ("null is not distinct from null", "true"),
        ("true = 2 in (2) and true = 'ab' like 'a%' and true = 1 between 0 and 2", "true"),
        ("'ab' like 'a%' = true", "true"),
        ("1 == 1.0", "true"),
        ("'1' = 1", "false"),
        ("'1' < 1", "error wrong_type"),
        ("1 and true", "error wrong_type"),
        ("true or 1 / 0 > 1", "true"),
        ("coalesce(null, 2, 1 / 0)", "2"),
        ("IF(null, 1 / 0, 3)", "3"),
        ("case 2 when 1 then 'a' when 2.0 then 'b' end", "b"),
        ("case when false then 1 end", "null"),
        ("nullif(1, 1.0)", "null"),
        ("least(3, null, 2.5)", "2.5"),
        ("greatest(1, 'a')", "error wrong_type"),
    ]);
}

#[test]
fn rounding_goes_by_the_printed_digits_with_halves_away_from_zero() {
    assert_values(&[
        ("round(2.675e0, 2)", "2.68"),
        ("round(-2.5e0)", "-3.0"),
        ("round(-0.45, 1)", "-0.5"),
        ("round(1.5, 3)", "1.500"),
        ("round(1250, -2)", "1300"),
        ("round(1234.5, -2)", "1200"),
        ("round(1e300, 9223372036854775807)", "1e+300"),
        ("round(9223372036854775807, -1)", "error overflow"),
        ("floor(-1.5)", "-2"),
        ("ceil(-1.5)", "-1"),
        ("ceil(0.001)", "1"),
        ("sign(-0.2)", "-1"),
        ("abs(-1.50)", "1.50"),
        ("power(2, 10)", "1024.0"),
        ("log10(1000)", "3.0"),
        ("sqrt(-1)", "error invalid_value"),
        ("ln(0)", "error invalid_value"),
        ("power(-8, 0.5)", "error invalid_value"),
        ("power(0, -1)", "error division_by_zero"),
    ]);
}

#[test]
fn text_is_counted_in_characters() {
    assert_values(&[
        ("length('é€')", "2"),
        ("upper('é') || 'it''s' || lower('!A')", "Éit's!a"),
        ("'a' || null", "null"),
        ("'a' || 1", "error wrong_type"),
        ("'a' || 1 || null", "error wrong_type"),
        ("1 || null || 1", "null"),
        ("concat('a', null, 1.50, true)", "a1.50true"),
        ("substr('€uro', 2)", "uro"),
        ("substr('abc', 0, 2)", "a"),
        ("substr('abc', 9, 9223372036854775807)", ""),
        ("substr('abc', 1, -1)", "error invalid_value"),
        ("trim('xxaxx', 'x')", "a"),
        ("replace('abc', '', 'x')", "abc"),
        ("split_part('a,b,c', ',', -1)", "c"),
        ("split_part('a,b,c', ',', 4)", ""),
        ("'a.c' like 'a_c' and not 'abc' like 'a.c'", "true"),
        (r"'100%' like '100\%' and '1000' not like '100\%'", "true"),
        ("'É\n' ilike 'é%'", "true"),
        ("'ab' like 'a' || '%'", "true"),
        ("regexp_like('a', '(' || '')", "error invalid_value"),
        ("starts_with('ab', 'a') and ends_with('ab', 'b') and contains('ab', '')", "true"),
    ]);
}

#[test]
fn times_are_on_the_utc_calendar() {
    assert_values(&[
        ("day + interval '1 month'", "2024-02-29T00:00:00Z"),
        ("ts - interval '1 day 2 hours' + interval '90s'", "2026-02-28T07:31:45.25Z"),
        ("interval '1.5 h' + ts", "2026-03-01T11:00:15.25Z"),
        ("ts + (interval '1 day')", "2026-03-02T09:30:15.25Z"),
        ("ts + interval '2' day", "2026-03-03T09:30:15.25Z"),
        ("ts + interval '8000 years'", "error overflow"),
        ("date_trunc('week', ts)", "2026-02-23T00:00:00Z"),
        ("date_trunc('quarter', '2026-06-30')", "2026-04-01T00:00:00Z"),
        ("date_trunc('day', '1969-12-31T12:00')", "1969-12-31T00:00:00Z"),
        ("extract(dow from ts) * 10 + EXTRACT(isodow FROM ts)", "7"),
        ("extract(second from ts)", "15.25"),
        ("epoch(day)", "1706659200.0"),
        ("day = '2024-01-31' and '2024-02-01' > day and day = timestamp '2024-01-31 00:00'", "true"),
        ("day = 'soon'", "error wrong_type"),
        ("day < 'soon'", "error wrong_type"),
        ("year(5)", "error wrong_type"),
    ]);
}

#[test]
fn casts_round_and_try_casts_give_null() {
    assert_values(&[
        ("cast(2.5 as int)", "3"),
        ("cast(' 12 ' as integer)", "12"),
        ("cast('1.5' as int)", "error invalid_value"),
        ("cast(1e19 as int)", "error overflow"),
        ("cast(1 / 3 as decimal(3))", "0.333"),
        ("cast('1.005' as numeric(10, 2))", "1.01"),
        ("cast(ts as date)", "2026-03-01"),
        ("cast('yes' as bool)", "true"),
        ("cast(day as int)", "error wrong_type"),
        ("try_cast('x' as float)", "null"),
        ("cast('[1, 2]' as json)[1]", "2"),
        ("j.tags::text", r#"["a",{"b":1}]"#),
    ]);
}

#[test]
fn json_paths_give_null_where_they_lead_nowhere() {
    assert_values(&[
        ("j.user.id", "7"),
        ("j.tags[1].b", "1"),
        ("j['tags'][0]", "a"),
        ("j.tags[-1]", "null"),
        ("j.user.id.x", "null"),
    ]);
}

#[test]
fn everyday_words_name_columns_without_quotes() {
    assert_values(&[
        ("end - from + order * interval", "15"),
        ("case when end > 1 then end else from end", "5"),
        ("left in (order, left) and end is not null and end is distinct from from", "true"),
        ("\"two words\" + current_date", "17"),
    ]);
}

#[test]
fn rounding_judges_a_float_by_its_first_fifteen_digits() {
    let fixture = typed("id: int, net: decimal(2), pct: int", "");
    let prices = (1..=2_000).flat_map(|cents| (1..=25).map(move |pct| (cents, pct)));
    let rows = Vec::from_iter(prices.zip(0..).map(|((cents, pct), id): ((i64, i64), i64)| {
        serde_json::json!({"id": id, "net": cents as f64 / 100.0, "pct": pct, "cents": (cents * pct + 50) / 100})
    }));
    let wrong = "round(net * (pct / 100), 2) <> cents / 100 or cast(net * (pct / 100) as decimal(2)) * 100 <> cents \
                 or cast(-net * (pct / 100) * 100 as int) <> -cents";
    fixture.install(&format!("{{from: t, pipe: {{op: filter, where: '{wrong}'}}}}")).unwrap();
    assert_eq!(fixture.insert(&serde_json::json!(rows).to_string()).rows(), "");

    for (expr, value) in [
        ("round(0.22499999999999e0, 2)", "0.22"),
        ("round(1e-1 + 2e-1, 17)", "0.30000000000000004"),
        ("cast(9007199254740992e0 as int)", "9007199254740992"),
        ("floor(0.9999999999999999e0)", "0.0"),
    ] {
        let fixture = pipe(&format!("{{op: project, select: {{as: y, expr: '{expr}'}}}}"));
        assert_eq!(fixture.insert(r#"{"id": 1}"#).rows(), value, "{expr}");
    }
}
