//! Explains a key that names no parameter: a typo, a key in the wrong section, or another tool's option.

use super::{Entry, Owner, key::Rest, locate::find_parameter};
use crate::{
    Catalog, Code, ForeignOption, Group, Severity,
    catalog::{BLOCKS, Support, TABLES},
    diagnostic::{Finding, Report},
    suggest::{alternatives, nearest, nearest_key, within},
};

/// How other tools pull one config file into another.
const INCLUDING_KEYS: [&str; 5] = ["include", "includes", "import", "imports", "extends"];

/// Returns the key that was probably meant, whose absence then needs no report of its own.
pub(super) fn report(
    catalog: &Catalog,
    group: &Group,
    owner: &Owner,
    rest: Rest<'_>,
    entry: &Entry,
    report: &mut Report,
) -> Option<String> {
    let blocks: Vec<_> = match owner {
        // Editors look for `$schema`, and `x-` keys are the customary home of YAML anchors.
        Owner::Job if rest.is("$schema") || rest.text().starts_with("x-") => return None,
        Owner::Job => {
            BLOCKS.iter().map(|block| block.key).filter(|key| entry.profile.is_none() || *key != "profiles").collect()
        }
        Owner::Sink(_) => vec![TABLES],
        _ => Vec::new(),
    };
    let holds_parameters = group.keys().any(|key| key.strip_prefix(rest.text()).is_some_and(|k| k.starts_with('.')));
    let is_section = rest.is_empty() || blocks.iter().any(|key| rest.is(key));
    if (is_section || holds_parameters) && entry.value.is_empty() {
        return None;
    } else if is_section {
        report_wrong_shape("a map of keys and values", entry, report);
        return Some(rest.text().into());
    } else if let Some(option) = find_foreign(group, rest) {
        report.add(foreign(option, rest, entry));
        return None;
    }
    let is_level = |key: &&str| rest.strip(key).is_some() && rest.through_level_at(key.len()).0 == *key;
    let first_part = rest.text().split('.').next().unwrap_or_default();
    let keys = group.keys().chain(blocks.iter().copied());
    let foreign_keys = group.foreign_keys().map(|(key, _)| key).filter(|key| !key.ends_with('*'));
    let elsewhere = || {
        let others = catalog.groups().filter(|(_, other)| other.title != group.title);
        others
            .filter(|(_, other)| find_parameter(other, rest).is_some())
            .min_by_key(|(prefix, other)| (catalog.is_flat_job(other), prefix.len()))
    };
    let containers = blocks.iter().copied().chain(group.parameters.iter().filter(|p| p.is_map()).map(|p| &*p.key));

    let mut meant = within(2, rest.text(), keys.clone());
    let mut typed = rest.text();
    let help = if let Some(key) = meant {
        format!("did you mean `{key}`?")
    } else if let Some(parameter) = group.keys().find(is_level).and_then(|key| group.parameter(key)) {
        let (key, span) = rest.through_level_at(parameter.key.len());
        let finding = Finding::error(Code::InvalidValue, span, rest.replaced(key), format!("`{key}` cannot be a map"));
        report.add(finding.help(format!("expected {}", parameter.kind.expectation())));
        return Some(parameter.key.clone());
    } else if *owner == Owner::Job && INCLUDING_KEYS.iter().any(|key| rest.is(key)) {
        "a file does not name other files; list them on the command line, weakest first".into()
    } else if let Some((prefix, other)) = elsewhere() {
        let place = match prefix.strip_suffix('.') {
            _ if catalog.is_flat_job(other) => "in a config without `source`, `tables` and `sinks`".into(),
            _ if catalog.is_flat_job(group) => "in a config with `source`, `tables` and `sinks`".into(),
            Some(key) => format!("under `{key}`"),
            None => "at the top of the config".into(),
        };
        format!("it is a parameter of the {}, and goes {place}", other.title)
    } else if let Some(key) = nearest(first_part, containers).filter(|&key| key != first_part) {
        meant = Some(key);
        typed = first_part;
        format!("did you mean `{key}`?")
    } else if let Some(key) = within(2, typed, foreign_keys) {
        format!("did you mean `{key}`? That is another tool's option, and not a parameter here")
    } else if let Some(key) = nearest_key(typed, keys) {
        meant = Some(key);
        format!("did you mean `{key}`?")
    } else {
        typed = if holds_level(group, rest.through_level_at(0).0) { typed } else { rest.through_level_at(0).0 };
        format!("`anabranch explain {}` lists the keys of the {}", group.name, group.title)
    };
    let agreeing = meant.map_or(typed.len(), |key| key.bytes().zip(typed.bytes()).take_while(|(a, b)| a == b).count());
    let span = rest.through_level_at(agreeing.min(typed.len())).1;
    report
        .add(Finding::error(Code::UnknownKey, span, rest.replaced(typed), format!("unknown key `{typed}`")).help(help));
    meant.map(str::to_owned)
}

fn holds_level(group: &Group, level: &str) -> bool {
    group.keys().any(|key| key.starts_with(level))
}

pub(super) fn report_wrong_shape(expectation: &str, entry: &Entry, report: &mut Report) {
    let message =
        format!("`{}` cannot be {}", entry.key.text, if entry.value.text().is_some() { "text" } else { "a list" });
    let finding = Finding::error(Code::InvalidValue, entry.span(), &entry.key.text, message);
    report.add(finding.help(format!("expected {expectation}")));
}

/// Finds the option of another tool that a key names. A key that only matches a wildcard counts as a typo instead if it
/// is close to a parameter, or to an option that is listed in full.
fn find_foreign(group: &Group, rest: Rest<'_>) -> Option<&'static ForeignOption> {
    let exact = group.foreign_keys().find(|(key, _)| rest.is(key));
    let family = || {
        let is_member =
            |key: &str| key.strip_suffix(".*").and_then(|family| rest.strip(family)).is_some_and(|r| !r.is_empty());
        let family = group.foreign_keys().filter(|(key, _)| is_member(key)).max_by_key(|(key, _)| key.len());
        let whole_keys = group.foreign_keys().map(|(key, _)| key).filter(|key| !key.ends_with('*'));
        family.filter(|_| within(2, rest.text(), group.keys()).or_else(|| within(1, rest.text(), whole_keys)).is_none())
    };
    exact.or_else(family).map(|(_, option)| option)
}

fn foreign(option: &ForeignOption, rest: Rest<'_>, entry: &Entry) -> Finding {
    let finding = |code, verdict: &str| {
        Finding::error(code, entry.span(), &entry.key.text, format!("`{}` {verdict}", rest.text())).help(option.advice)
    };
    match option.support {
        _ if option.is_harmless(entry.value.text()) => {
            finding(Code::IgnoredOption, "is ignored, which is safe").severity(Severity::Warning)
        }
        Support::Only(values) => {
            finding(Code::UnsupportedOption, &format!("can only be {}", alternatives(values.iter().copied())))
        }
        _ => finding(Code::UnsupportedOption, "cannot be honoured"),
    }
}
