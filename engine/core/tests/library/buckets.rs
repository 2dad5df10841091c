//! `bucket` and `timeBucket`.

use crate::support::*;

/// The bucket of one value, which is written as JSON.
fn bucket(op: &str, ty: &str, keys: &str, value: &str) -> String {
    let fixture = typed(
        &format!("x: {ty}"),
        &format!("{{op: {op}, field: x, as: b, {keys}}}, {{op: project, select: b}}"),
    );
    fixture.insert(&format!(r#"{{"id": 1, "x": {value}}}"#)).rows()
}

fn start(keys: &str, time: &str) -> String {
    bucket("timeBucket", "any", keys, &format!(r#""{time}""#))
}

#[test]
fn time_buckets_count_from_1970_and_weeks_from_a_monday() {
    let starts = [
        ("5m", "1969-12-31T23:59:59Z", "1969-12-31T23:55:00Z"),
        ("7d", "2026-03-01T09:00Z", "2026-02-26T00:00:00Z"),
        ("1w", "2026-03-01T09:00Z", "2026-02-23T00:00:00Z"),
        ("5mo", "1969-12-31T09:00Z", "1969-08-01T00:00:00Z"),
        ("10y", "2026-03-01", "2020-01-01"),
        ("7h", "1970-01-02", "1970-01-01T21:00:00Z"),
        ("1w", "0000-01-01", "error overflow"),
        ("1d", "soon", "error wrong_type"),
    ];
    for (interval, time, expected) in starts {
        assert_eq!(start(&format!("interval: {interval}"), time), expected, "{interval} {time}");
    }
}

#[test]
fn a_fiscal_year_is_offset_by_months() {
    for (offset, time, expected) in [
        ("3mo", "2026-03-31", "2025-04-01"),
        ("3mo", "2026-05-31", "2026-04-01"),
        ("-3mo", "2026-10-01", "2026-10-01"),
        ("3mo 5d", "2026-04-05", "2025-04-06"),
        ("3mo, tz: Asia/Tokyo", "2026-03-31T15:00Z", "2026-03-31T15:00:00Z"),
    ] {
        assert_eq!(start(&format!("interval: 1y, offset: {offset}"), time), expected, "{offset} {time}");
    }
    let error = refusal("{from: t, pipe: {op: timeBucket, field: x, as: b, interval: 1d, offset: 1mo}}");
    assert!(error.message().contains("only if the buckets are months"), "{error}");
}

#[test]
fn time_buckets_follow_a_clock_that_changes() {
    let starts = [
        // 01:30 comes twice, and each time has its own hour.
        ("America/New_York", "1h", "2026-11-01T05:30Z", "2026-11-01T05:00:00Z"),
        ("America/New_York", "1h", "2026-11-01T06:30Z", "2026-11-01T06:00:00Z"),
        // Midnight comes twice, and the day starts with the first.
        ("America/Havana", "1d", "2026-11-01T12:00Z", "2026-11-01T04:00:00Z"),
        // The clock jumps from 02:00 to 03:00, over the start of a bucket.
        ("America/New_York", "2h", "2026-03-08T07:30Z", "2026-03-08T07:00:00Z"),
        ("America/New_York", "160m", "2026-03-08T07:05Z", "2026-03-08T07:00:00Z"),
        ("Asia/Kathmandu", "1h", "2026-03-01T00:00Z", "2026-02-28T23:15:00Z"),
        ("Europe/Paris", "1mo", "2026-03-31T22:00Z", "2026-03-31T22:00:00Z"),
        ("America/New_York", "1d", "9999-12-31T23:00Z", "9999-12-31T05:00:00Z"),
        ("Asia/Tokyo", "1d", "2026-03-01", "2026-03-01"),
    ];
    for (zone, interval, time, expected) in starts {
        assert_eq!(start(&format!("interval: {interval}, tz: {zone}"), time), expected, "{zone} {time}");
    }
}

#[test]
fn days_and_ranges_are_read_on_the_zone_s_clock() {
    let late = r#""2026-02-28T23:30Z""#;
    assert_eq!(bucket("bucket", "timestamp", "by: dayOfWeek, tz: Europe/Paris", late), "Sunday");
    assert_eq!(bucket("bucket", "date", "by: month, tz: America/Denver", r#""2026-03-01""#), "March");
    let from =
        |edge| format!("tz: Europe/Paris, ranges: [{{label: spring, from: '{edge}'}}, {{label: winter}}]");
    assert_eq!(bucket("bucket", "timestamp", &from("2026-03-01"), late), "spring");
    assert_eq!(bucket("bucket", "text", &from("2026-03-01T00:00Z"), late), "winter");
    assert_eq!(bucket("bucket", "text", &from("2026-03-01"), "null"), "null");
}

#[test]
fn a_width_gives_the_lower_edge_exactly() {
    let edges = [
        ("int", "5", "-1", "-5"),
        ("int", "2.5", "8", "7.5"),
        ("decimal(2)", "0.1", "0.30", "0.30"),
        ("float", "0.1", "0.3", "0.3"),
        ("float", "0.1", "-0.01", "-0.1"),
        ("float", "10", "-1e-300", "-10.0"),
        ("float", "10", r#""NaN""#, "NaN"),
        ("int", "5", "-9223372036854775808", "error overflow"),
        ("text", "5", r#""7""#, "error wrong_type"),
    ];
    for (ty, width, value, expected) in edges {
        assert_eq!(bucket("bucket", ty, &format!("width: {width}"), value), expected, "{value} by {width}");
    }
}

#[test]
fn mistakes_are_refused_by_name() {
    let refusals = [
        ("timeBucket, interval: 0s", "above zero"),
        ("timeBucket, interval: 1mo1d", "not mix months"),
        ("timeBucket, interval: 5", "not an interval"),
        ("timeBucket, interval: 1d, tz: Europe/Pari", "did you mean `Europe/Paris`"),
        ("timeBucket, interval: 1M", "write `mo` or `m`"),
        ("bucket", "exactly one of"),
        ("bucket, by: month, width: 1", "exactly one of"),
        ("bucket, by: weekday", "`dayOfWeek`"),
        ("bucket, width: 0", "`width`: expected a number above 0"),
        ("bucket, width: 1, tz: UTC", "takes no `tz`"),
        ("bucket, ranges: [{label: a, from: 2, to: 2}]", "`from` is less than `to`"),
        ("bucket, ranges: [{label: a, to: 2}, {label: b, to: 2026-01-01}]", "not both"),
        ("bucket, ranges: [{label: a, to: soon}]", "`to`: expected a number, a date or a timestamp"),
    ];
    for (keys, words) in refusals {
        let error = refusal(&format!("{{from: t, pipe: [{{field: x, as: b, op: {keys}}}]}}"));
        assert!(error.message().contains(words) && error.span().is_some(), "{keys}: {error}");
    }
}
