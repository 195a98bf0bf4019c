//! Recognises what Debezium sends in place of a large (TOAST) value that an update did not change.

/// The placeholder as text, as bytes, and inside each kind of array and map.
const SPELLINGS: [&[u8]; 8] = [
    br#""__debezium_unavailable_value""#,
    br#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    br#"["__debezium_unavailable_value"]"#,
    br#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    br#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    b"[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    br#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    br#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
];

/// Whether `json` starts with a placeholder.
#[inline]
pub(super) fn starts(json: &[u8]) -> bool {
    match json {
        [b'"', b'_' | b'X' | b'{', ..] => SPELLINGS.iter().any(|spelling| json.starts_with(spelling)),
        [b'[' | b'{', ..] => SPELLINGS
            .iter()
            .any(|spelling| json.iter().filter(|byte| !byte.is_ascii_whitespace()).take(spelling.len()).eq(*spelling)),
        _ => false,
    }
}
