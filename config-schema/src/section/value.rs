//! Turns one entry into a value of its parameter's type, or says why it cannot be one.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::literal_secret::{holds_a_secret_itself, is_written_out};
use crate::{
    Code, Parameter, Purpose, Severity,
    catalog::Kind,
    diagnostic::{Finding, MASK, MAX_PARTS, Report, Secrets, Span},
    expand::{Context, Expanded, Expander, is_one_reference},
    layers::{Entry, Layer, Raw},
    suggest::expected_one_of,
};

pub(crate) struct ValueReader<'a, 'i> {
    pub(crate) expander: &'a mut Expander<'i>,
    pub(crate) report: &'a mut Report,
    pub(crate) purpose: Purpose,
    pub(crate) table: Option<&'a str>,
    /// Reads for display, and reports nothing.
    pub(crate) is_quiet: bool,
}

pub(crate) struct Reading {
    pub(super) value: Option<Value>,
    pub(super) shown: Value,
    /// False if the value is in error, or holds a reference that is unresolved.
    pub(super) is_certain: bool,
}

impl Reading {
    pub(super) fn known(value: Value) -> Self {
        Self { shown: value.clone(), value: Some(value), is_certain: true }
    }

    fn failed(shown: Value) -> Self {
        Self { value: None, shown, is_certain: false }
    }
}

/// The entry that is being read.
#[derive(Clone, Copy)]
struct Subject<'a> {
    key: &'a str,
    entry: &'a Entry,
    is_secret: bool,
}

impl Subject<'_> {
    fn error(&self, code: Code, span: Span, message: String) -> Finding {
        Finding::error(code, span, &self.entry.key.text, message)
    }
}

impl ValueReader<'_, '_> {
    /// `key` is the flat key within the section.
    pub(crate) fn read(&mut self, key: &str, parameter: &Parameter, entry: &Entry) -> Reading {
        let subject = Subject { key, entry, is_secret: parameter.is_secret(key) };
        let kind = parameter.kind.of_entry();
        let span = entry.value_span;
        self.warn_of_literal_secret(key, parameter, entry);
        let mut reading = match (&entry.value, kind) {
            (Raw::Text(text), _) if parameter.unset_word() == Some(text.trim()) => return Reading::known(Value::Null),
            (Raw::Text(text), _) => self.text(subject, kind, text, span),
            (Raw::List(items), Kind::List(item)) => {
                list(items.iter().map(|(text, span)| self.text(subject, item, text, *span)).collect())
            }
            (other, _) => {
                let shape = match (other, kind) {
                    (Raw::DeepList, Kind::List(_)) => "a list of anything but plain values",
                    (Raw::EmptyMap, _) => "a map",
                    _ => "a list",
                };
                let finding = subject.error(Code::InvalidValue, entry.span(), format!("`{key}` cannot be {shape}"));
                self.add(finding.help(format!("expected {}", kind.expectation())));
                Reading::failed(Value::Null)
            }
        };
        if subject.is_secret && !entry.value.text().is_some_and(is_one_reference) {
            reading.shown = MASK.into();
        }
        if let Some(Err((code, expected))) =
            reading.value.as_ref().filter(|_| reading.is_certain).map(|v| parameter.check(v))
        {
            let verdict = if code == Code::OutOfRange { "is out of range" } else { "has a value that is not allowed" };
            self.add(subject.error(code, span, format!("`{key}` {verdict}")).help(format!("expected {expected}")));
            return Reading::failed(reading.shown);
        }
        reading
    }

    /// Warns of a literal secret in a file, which gets copied and committed, or on the command line, which other users
    /// can see. An environment variable may hold one.
    pub(crate) fn warn_of_literal_secret(&mut self, key: &str, parameter: &Parameter, entry: &Entry) {
        let subject = Subject { key, entry, is_secret: parameter.is_secret(key) };
        let is_secret = subject.is_secret && (parameter.is_write_only() || holds_a_secret_itself(key));
        let has_one = match &entry.value {
            _ if entry.layer == Layer::Variable => false,
            Raw::Text(text) => is_written_out(text, is_secret),
            Raw::List(items) => items.iter().any(|(text, _)| is_written_out(text, is_secret)),
            _ => false,
        };
        if has_one {
            let message = format!("`{key}` has a secret written out");
            let finding = subject.error(Code::LiteralSecret, entry.value_span, message).severity(Severity::Warning);
            self.add(finding.help("write `${env:NAME}` or `${file:PATH}` in its place, with no default"));
        }
    }

    fn add(&mut self, finding: Finding) {
        if !self.is_quiet {
            self.report.add(finding);
        }
    }

    fn text(&mut self, subject: Subject<'_>, kind: &Kind, text: &str, span: Span) -> Reading {
        let folder = self.report.documents[span.document].folder.clone();
        let Some(expanded) = self.expand(subject, kind, text, span, &folder) else {
            return Reading::failed(without_passwords(text).into());
        };
        let is_plain = expanded.text == expanded.shown;
        let is_textual = matches!(kind.of_scalar(), Kind::Text | Kind::Path | Kind::Expression);
        let shown = without_passwords(&expanded.shown);
        self.report.secrets.add_embedded(&expanded.text);
        if subject.is_secret && expanded.unresolved.is_empty() {
            self.report.secrets.add(&expanded.text);
        }
        // A number or a choice is no secret, and masking each `4` or `true` would ruin the logs.
        for secret in expanded.secrets.iter().filter(|_| is_textual) {
            self.report.secrets.add(secret);
            split_list(secret)
                .take(MAX_PARTS)
                .filter(|_| matches!(kind, Kind::List(_)))
                .for_each(|item| self.report.secrets.add(item));
        }
        if *kind == Kind::Expression {
            let shown = self.report.secrets.redact(&without_passwords(text));
            return Reading { value: Some(text.into()), shown: shown.into(), is_certain: true };
        }
        if !expanded.unresolved.is_empty() && !is_textual {
            return Reading::failed(shown.into());
        }
        let read = |kind: &Kind, text: &str| match kind {
            // Quotes are part of the value in a `.properties` file or a variable, where people still type them.
            Kind::Path if text.starts_with(['"', '\'']) && text.ends_with(['"', '\'']) => None,
            Kind::Path => Some(resolve_path(text, &folder, self.expander.variables.get("HOME")).into()),
            _ => kind.read(text),
        };
        let value = match kind {
            Kind::List(item) if **item == Kind::Path => read(item, &expanded.text).map(|path| vec![path].into()),
            Kind::List(item) => split_list(&expanded.text).map(|text| read(item, text)).collect(),
            _ => read(kind, &expanded.text),
        };
        let Some(value) = value else {
            let quoted = if subject.is_secret { MASK } else { &shown };
            let message = match is_plain {
                true if quoted.is_empty() => format!("`{}` cannot be empty", subject.key),
                true => format!("`{}` cannot be `{quoted}`", subject.key),
                false => format!("`{}` cannot be what `{quoted}` gives", subject.key),
            };
            let help = match kind.choices() {
                [] if *kind == Kind::Path => "expected a path without quotes".into(),
                [] => format!("expected {}", kind.expectation()),
                choices => expected_one_of(&expanded.text, choices.iter().map(|choice| choice.name.as_str())),
            };
            self.add(subject.error(Code::InvalidValue, span, message).help(help));
            return Reading::failed(shown.into());
        };
        let is_certain = expanded.unresolved.is_empty();
        let shown = if is_certain && shown == expanded.text { kind.display(&value) } else { shown.into() };
        Reading { value: Some(value), shown, is_certain }
    }

    fn expand(&mut self, subject: Subject<'_>, kind: &Kind, text: &str, span: Span, folder: &Path) -> Option<Expanded> {
        let key = subject.key;
        let expanded = self.expander.expand(text, Context { folder, table: self.table }).map_err(|error| {
            self.add(match subject.is_secret {
                true => (subject.error(error.code, span, format!("`{key}` holds a `${{` that cannot be expanded")))
                    .help("write `${env:NAME}` or `${file:PATH}`; `$${` stands for `${` itself"),
                false => subject.error(error.code, span, error.message).help(error.help),
            });
        });
        let expanded = expanded.ok()?;
        let part = if *kind == Kind::Expression { "that part of " } else { "" };
        for why in &expanded.unresolved {
            self.add(match self.purpose {
                Purpose::Check => {
                    (subject.error(Code::UnresolvedReference, span, format!("{why}, so {part}`{key}` is not checked")))
                        .severity(Severity::Notice)
                }
                _ => subject.error(Code::UnresolvedReference, span, format!("`{key}` has no value: {why}")),
            });
        }
        if let Some(severity) = self.purpose.needing_once().filter(|_| expanded.has_date_macro) {
            let finding =
                subject.error(Code::NeedsOnce, span, format!("`{key}` holds a date macro, so `run` needs `--once`"));
            self.add(finding.severity(severity).help("a date macro expands once, at the start of a run"));
        }
        Some(expanded)
    }
}

fn list(items: Vec<Reading>) -> Reading {
    Reading {
        is_certain: items.iter().all(|item| item.is_certain),
        shown: items.iter().map(|item| item.shown.clone()).collect(),
        value: items.into_iter().map(|item| item.value).collect(),
    }
}

/// A list in one piece of text: `a,b` as Hudi writes it, `a;b` as Flink does, or `[a, b]`.
fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let items = text.split([',', ';']).filter(move |_| !text.trim().is_empty());
    items.map(|item| item.trim().trim_matches(['"', '\'']))
}

fn without_passwords(text: &str) -> String {
    let mut secrets = Secrets::new();
    secrets.add_embedded(text);
    secrets.redact(text)
}

fn resolve_path(text: &str, folder: &Path, home: Option<&String>) -> String {
    let path = match (text.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ if text.is_empty() || text.contains("://") || folder.as_os_str().is_empty() => PathBuf::from(text),
        _ => folder.join(text.strip_prefix("./").filter(|rest| !rest.starts_with('/')).unwrap_or(text)),
    };
    path.to_string_lossy().into_owned()
}
