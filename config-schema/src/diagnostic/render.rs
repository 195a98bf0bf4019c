//! Prints diagnostics for people and for tools.

use std::collections::BTreeSet;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Diagnostic;
use crate::Severity;

impl Diagnostic {
    /// The message, the layer and the help in one text, for formats that have no separate fields for them.
    fn full_message(&self) -> String {
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        let layer = if self.place().is_none() { format!(" (from {})", self.origin) } else { String::new() };
        format!("{}{layer}{help}", self.message)
    }
}

/// Each problem with its line underlined.
pub fn human(diagnostics: &[Diagnostic], colour: bool) -> String {
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    // The renderer takes the excerpt, which has no path of its own, for a second file, and heads it with `:::`.
    const SECOND_HEADING: usize = 3;
    let mut text = String::new();
    for diagnostic in diagnostics {
        let rendered = renderer.render(&[annotated(diagnostic)]);
        let lines =
            rendered.lines().enumerate().filter(|&(index, line)| index != SECOND_HEADING || !line.contains(":::"));
        text.extend(lines.flat_map(|(_, line)| [line.trim_end(), "\n"]).chain(["\n"]));
    }
    text
}

fn annotated(diagnostic: &Diagnostic) -> Group<'_> {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Notice => Level::NOTE.with_name("notice"),
    };
    // The column is the file's, which the excerpt no longer shows once it is cut or masked.
    let place = match diagnostic.place() {
        Some((path, line, column)) => format!("{path}:{line}:{column}"),
        None => diagnostic.origin.to_string(),
    };
    let title = level.primary_title(&diagnostic.message).id(diagnostic.code.name());
    let mut group = title.element(annotate_snippets::Origin::path(place));
    if let Some(excerpt) = &diagnostic.excerpt {
        let marked = excerpt.before.len()..excerpt.before.len() + excerpt.marked.len();
        let snippet = Snippet::source([&*excerpt.before, &excerpt.marked, &excerpt.after].concat())
            .line_start(diagnostic.place().map_or(1, |(_, line, _)| line));
        group = group.element(snippet.annotation(AnnotationKind::Primary.span(marked)));
    }
    group.elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)))
}

/// A list of `{file, line, column, severity, code, key, message, help}`. The first three are null outside a file. The
/// message ends with the help.
pub fn json(diagnostics: &[Diagnostic]) -> String {
    let entry = |diagnostic: &Diagnostic| {
        let place = diagnostic.place();
        json!({
            "file": place.map(|(path, _, _)| path),
            "line": place.map(|(_, line, _)| line),
            "column": place.map(|(_, _, column)| column),
            "severity": diagnostic.severity.to_string(),
            "code": diagnostic.code.name(),
            "key": Some(&diagnostic.key).filter(|key| !key.is_empty()),
            "message": diagnostic.full_message(),
            "help": diagnostic.help,
        })
    };
    format!("{:#}\n", diagnostics.iter().map(entry).collect::<Value>())
}

/// GitHub Actions workflow commands.
pub fn github(diagnostics: &[Diagnostic]) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let command = |diagnostic: &Diagnostic| {
        let place = diagnostic.place().map(|(path, line, column)| {
            format!("file={},line={line},col={column},", property(path.trim_start_matches("./")))
        });
        let severity = diagnostic.severity;
        let code = diagnostic.code.name();
        let message = diagnostic.full_message();
        format!("::{severity} {}title={code}::{}\n", place.unwrap_or_default(), data(&message))
    };
    diagnostics.iter().map(command).collect()
}

/// A SARIF 2.1.0 log with one run.
pub fn sarif(diagnostics: &[Diagnostic], tool: &str, version: &str) -> String {
    let codes: BTreeSet<_> = diagnostics.iter().map(|diagnostic| diagnostic.code).collect();
    let rules = codes.iter().map(|code| json!({ "id": code.name(), "shortDescription": { "text": code.meaning() } }));
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": tool, "version": version, "rules": rules.collect::<Value>() } },
            "columnKind": "unicodeCodePoints",
            "results": diagnostics.iter().map(sarif_result).collect::<Value>(),
        }],
    });
    format!("{log:#}\n")
}

fn sarif_result(diagnostic: &Diagnostic) -> Value {
    let mut location = json!({});
    if let Some((path, line, column)) = diagnostic.place() {
        let region = json!({ "startLine": line, "startColumn": column });
        location["physicalLocation"] = json!({ "artifactLocation": { "uri": uri(path) }, "region": region });
    }
    if !diagnostic.key.is_empty() {
        location["logicalLocations"] = json!([{ "fullyQualifiedName": diagnostic.key }]);
    }
    // SARIF reads `[text](target)` as a link and `{0}` as a placeholder.
    let text = diagnostic.full_message().replace("](", "\\](").replace('{', "{{").replace('}', "}}");
    json!({
        "ruleId": diagnostic.code.name(),
        "level": if diagnostic.severity == Severity::Notice { "note".into() } else { diagnostic.severity.to_string() },
        "message": { "text": text },
        "locations": [location],
    })
}

fn uri(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    format!("{scheme}{}", utf8_percent_encode(path.trim_start_matches("./"), ESCAPED))
}
