use jiff::tz::Offset;

use crate::Dialect::{DateTimeFormatter, Joda, SimpleDateFormat};
use crate::{Dialect, ParseError, Pattern, PatternError};

const ALL: [Dialect; 3] = [Joda, SimpleDateFormat, DateTimeFormatter];

fn format(pattern: &str, dialect: Dialect, offset_minutes: i32) -> String {
    let mut text = String::new();
    let time = "2021-01-03T00:05:09.020456789".parse().unwrap();
    let offset = Offset::from_seconds(offset_minutes * 60).unwrap();
    Pattern::compile(pattern, dialect).unwrap().format(time, offset, &mut text);
    text
}

fn parse(pattern: &str, dialect: Dialect, text: &str) -> Result<String, ParseError> {
    let parsed = Pattern::compile(pattern, dialect).unwrap().parse(text)?;
    Ok(parsed.offset.map_or(parsed.time.to_string(), |offset| format!("{} {}", parsed.time, offset.seconds() / 60)))
}

#[test]
fn shared_letters_mean_the_same_in_each_dialect() {
    for dialect in ALL {
        assert_eq!(format("yyyy-MM-dd'T'HH:mm:ss.SSSZ", dialect, -210), "2021-01-03T00:05:09.020-0330");
        assert_eq!(format("yy/M/d DDD H k K h a", dialect, 0), "21/1/3 003 0 24 0 12 AM");
        assert_eq!(format("E EEEE MMM MMMM'' 'o''clock' 年", dialect, 0), "Sun Sunday Jan January' o'clock 年");
        for (pattern, text, expected) in [
            ("yyyyMMddHHmmssSSS", "20240229235958123", "2024-02-29T23:59:58.123"),
            ("EEE, d MMM yy hh:mm a Z", "Thu, 29 Feb 24 12:30 AM -0330", "2024-02-29T00:30:00 -210"),
            ("yyyy-DDD h a", "2024-366 1 PM", "2024-12-31T13:00:00"),
            ("yyyy-MM", "2024-03", "2024-03-01T00:00:00"),
        ] {
            assert_eq!(parse(pattern, dialect, text).as_deref(), Ok(expected), "{dialect:?} {pattern}");
        }
        assert_eq!(parse("yyyy-MM-dd", dialect, "2023-02-29"), Err(ParseError::NoSuchTime));
        assert_eq!(parse("HH", dialect, "24"), Err(ParseError::NoSuchTime));
        assert_eq!(parse("yyyy-MM-dd", dialect, "2023-é"), Err(ParseError::Mismatch(5)));
    }
}

#[test]
fn dialects_differ_in_formatting() {
    assert_eq!(format("YYYY xxxx-ww-e S SSSSSS ZZ", Joda, 0), "2021 2020-53-7 0 020000 +00:00");
    assert_eq!(format("u S SSSSSS ZZ X XXX", SimpleDateFormat, 330), "7 20 000020 +0530 +05 +05:30");
    assert_eq!(format("uuuu S SSSSSS ZZ X XXX", DateTimeFormatter, 330), "2021 0 020456 +0530 +0530 +05:30");
    assert_eq!(format("X xxx ZZZZZ", DateTimeFormatter, 0), "Z +00:00 Z");
}

#[test]
fn dialects_differ_in_parsing() {
    for (pattern, text, expected) in [
        ("yyyy-MM-dd", "2024-3-1", [Some("2024-03-01T00:00:00"), Some("2024-03-01T00:00:00"), None]),
        ("yyyy-MM-dd", "2024-03-01 10:00", [None, Some("2024-03-01T00:00:00"), None]),
        ("ss.SSS", "01.5", [Some("1970-01-01T00:00:01.5"), Some("1970-01-01T00:00:01.005"), None]),
        ("yy", "99", [Some("1999-01-01T00:00:00"), Some("1999-01-01T00:00:00"), Some("2099-01-01T00:00:00")]),
        ("HHZ", "01Z", [Some("1970-01-01T01:00:00 0"), None, None]),
        ("HHZ", "01+05:30", [Some("1970-01-01T01:00:00 330"), None, None]),
    ] {
        assert_eq!(ALL.map(|dialect| parse(pattern, dialect, text).ok()), expected.map(|time| time.map(String::from)));
    }
}

#[test]
fn a_refusal_names_only_the_letters() {
    let error = |pattern, dialect| Pattern::compile(pattern, dialect).unwrap_err();
    assert_eq!(error("YYYY-MM", SimpleDateFormat), PatternError::Unsupported("YYYY".into()));
    assert_eq!(error("HH ZZZ", Joda), PatternError::Unsupported("ZZZ".into()));
    assert_eq!(error("HH[:mm]", DateTimeFormatter), PatternError::Unsupported("[".into()));
    assert_eq!(error("HH 'h", Joda), PatternError::OpenQuote);
}

#[test]
fn the_finest_field_sets_the_resolution() {
    let resolution = |pattern| Pattern::compile(pattern, Joda).unwrap().resolution_seconds();
    assert_eq!(
        ["yyyy/MM", "dd a", "mm HH", "s", "S"].map(resolution),
        [Some(86_400), Some(3_600), Some(60), Some(1), None]
    );
}
