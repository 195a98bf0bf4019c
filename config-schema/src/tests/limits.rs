//! Input past a limit is refused, with the limit in the message.

use super::Case;

#[track_caller]
fn assert_refused(name: &str, text: &str, limit: &str) {
    let diagnostics = Case::base().file(name, text).load().diagnostics;
    let refusal = diagnostics.iter().find(|diagnostic| diagnostic.code.name() == "limit-exceeded");
    assert!(
        refusal.is_some_and(|d| format!("{} {:?}", d.message, d.help).contains(limit)),
        "{name}: {:?}",
        diagnostics.first()
    );
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

#[test]
fn a_file_may_be_exactly_as_large_as_the_limit() {
    assert_eq!(Case::base().file("a.yaml", "#".repeat(1 << 20)).codes(), [""; 0]);
    assert_refused("a.yaml", &"#".repeat((1 << 20) + 1), "1 MiB");
}

#[test]
fn deep_nesting_is_refused_in_every_format() {
    for depth in [40, 100_000] {
        let brackets = "[".repeat(depth) + &"]".repeat(depth);
        assert_refused("a.yaml", &format!("name: {brackets}"), "32 levels");
        assert_refused("a.yaml", &"- ".repeat(depth), "32 levels");
        assert_refused("a.json", &format!(r#"{{"name": {brackets}}}"#), "32 levels");
        assert_refused("a.toml", &format!("name = {brackets}"), "32 levels");
        assert_refused("a.toml", &format!("{}a = 1", "a.".repeat(depth)), "32 levels");
    }
    assert_refused(
        "a.yaml",
        &format!("x-0: &0 a\n{}", lines(40, |i| format!("x-{0}: &{0} [*{i}]", i + 1))),
        "32 levels",
    );
}

#[test]
fn aliases_cannot_blow_up() {
    let laughs = lines(12, |i| format!("x-{0}: &{0} [{1}]", i + 1, format!("*{i}, ").repeat(9)));
    assert_refused("a.yaml", &format!("x-0: &0 lol\n{laughs}"), "4 MiB");
}

#[test]
fn counts_are_bounded() {
    assert_refused("a.properties", &format!("{}=1", "a.".repeat(300)), "512 bytes");
    assert_refused("a.properties", &lines(20_001, |i| format!("x-{i}=1")), "20000 keys");
    assert_refused("a.properties", &lines(101, |i| format!("profiles.p{i}.name=a")), "100 profiles");
    assert_refused("a.properties", &lines(101, |i| format!("tables.t{i}.key=a\nsinks.s{i}.type=store")), "10000");
    assert_refused("a.properties", &lines(1001, |i| format!("tables.t{i}.key=a\nsinks.s.families.f{i}=a")), "1000000");
    assert_refused("a.properties", &lines(600, |i| format!("wrong{i}=1")), "500 problems");
}

#[test]
fn references_cannot_blow_up() {
    let case = Case::base()
        .file("a.yaml", format!("name: {}", "${env:BIG}".repeat(100)))
        .variable("BIG", &"a".repeat(1 << 20));
    assert_eq!(case.codes(), ["limit-exceeded"]);
}
