//! Flattens a layer into keys and values.

use std::collections::HashMap;

use super::key::WrittenKey;
use crate::{
    Code,
    diagnostic::{Finding, Report, Span, is_secret_name},
    expand::is_one_reference,
    syntax::{Content, Node, Pair},
};

const MAX_ENTRIES: usize = 20_000;
const MAX_KEY_BYTES: usize = 512;

/// The layers, from the lowest precedence to the highest. Defaults and presets are below all of them, and have no
/// entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Layer {
    File,
    Profile,
    Variable,
    Set,
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) key: WrittenKey,
    pub(crate) value: Raw,
    pub(crate) value_span: Span,
    /// The key looks like a secret's, and no parameter has said otherwise yet.
    pub(super) is_hidden_by_key: bool,
    pub(crate) layer: Layer,
    pub(crate) profile: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Raw {
    /// Unsets what lower layers have set.
    Null,
    EmptyMap,
    Text(String),
    List(Vec<(String, Span)>),
    /// A list with a null, a list or a map in it, which no parameter takes.
    DeepList,
}

impl Raw {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Null | Self::EmptyMap) || self.text() == Some("")
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl Entry {
    /// The span from the key to the end of the value. If the value is a YAML alias, it lies elsewhere, and only the key
    /// is covered.
    pub(crate) fn span(&self) -> Span {
        let key = self.key.span();
        Span { end: key.end.max(self.value_span.end), ..key }
    }
}

pub(super) struct Flattener<'a> {
    pub(super) layer: Layer,
    pub(super) document: usize,
    pub(super) entries: &'a mut Vec<Entry>,
    pub(super) report: &'a mut Report,
}

impl Flattener<'_> {
    pub(super) fn file(mut self, root: &Node) -> Result<(), Finding> {
        let span = Span::new(self.document, root.span.clone());
        let flattened = match &root.content {
            Content::Null => Ok(()),
            Content::Map(pairs) => self.map(&WrittenKey::default(), pairs),
            _ => Err(Finding::error(Code::Syntax, span, "", "the file does not hold keys and values")
                .help("a file is read as YAML unless its name ends in `.toml`, `.json` or `.properties`")),
        };
        flattened.inspect_err(|_| self.report.documents[self.document].hide_values_if_any_is_secret())
    }

    /// For a document of the form `NAME=value`.
    pub(super) fn assignment(mut self, key: &str, name_len: usize, value: &str) {
        let root = if self.layer == Layer::Variable { WrittenKey::loose() } else { WrittenKey::default() };
        let value = Node { span: name_len + 1..name_len + 1 + value.len(), content: Content::Text(value.into()) };
        if let Err(finding) = self.map(&root, &[Pair { key: key.into(), key_span: 0..name_len, value }]) {
            self.report.documents[self.document].hide_values_if_any_is_secret();
            self.report.add(finding);
        }
    }

    fn map(&mut self, parent: &WrittenKey, pairs: &[Pair]) -> Result<(), Finding> {
        let mut first_spans = HashMap::new();
        for pair in pairs {
            let span = Span::new(self.document, pair.key_span.clone());
            let key = parent.child(&pair.key, span);
            let limit = |message| Err(Finding::error(Code::LimitExceeded, span, "", message));
            if key.text.len() > MAX_KEY_BYTES {
                return limit(format!("the key is longer than the limit of {MAX_KEY_BYTES} bytes"));
            } else if self.entries.len() == MAX_ENTRIES {
                return limit(format!("the config has more than the limit of {MAX_ENTRIES} keys"));
            }
            let first = *first_spans.entry(&pair.key).or_insert(span);
            if first != span {
                report_duplicate(self.report, &key.text, first, span);
            }
            match &pair.value.content {
                Content::Map(pairs) if !pairs.is_empty() => self.map(&key, pairs)?,
                Content::Null if pair.key.contains([':', '=']) => {
                    return Err(Finding::error(Code::Syntax, span, "", "a key has no value")
                        .help("separate a key from its value with `:` and a space"));
                }
                _ => self.leaf(key, &pair.value),
            }
        }
        Ok(())
    }

    fn leaf(&mut self, key: WrittenKey, node: &Node) {
        let span_of = |node: &Node| Span::new(self.document, node.span.clone());
        let value = match &node.content {
            Content::Null => Raw::Null,
            Content::Map(_) => Raw::EmptyMap,
            Content::Text(text) => Raw::Text(text.clone()),
            Content::List(items) => {
                let item = |item: &Node| match &item.content {
                    Content::Text(text) => Some((text.clone(), span_of(item))),
                    _ => None,
                };
                items.iter().map(item).collect::<Option<_>>().map_or(Raw::DeepList, Raw::List)
            }
        };
        let value_span = span_of(node);
        let is_hidden_by_key = is_secret_name(&key.text) && !value.text().is_some_and(is_one_reference);
        // A pair that lacks the space after its colon is read as text.
        let holds_pair = value.text().and_then(|text| text.split_once(':')).is_some_and(|(key, _)| is_secret_name(key));
        if is_hidden_by_key {
            self.report.hide(value_span);
        }
        if holds_pair || matches!(value, Raw::DeepList) {
            self.report.hide(value_span);
        }
        self.report.hide_embedded(value_span);
        self.entries.push(Entry { key, value, value_span, is_hidden_by_key, layer: self.layer, profile: None });
    }
}

pub(super) fn report_duplicate(report: &mut Report, key: &str, first: Span, second: Span) {
    let line = report.origin(first, None).place().map_or(1, |(_, line)| line);
    let finding = Finding::error(Code::DuplicateKey, second, key, format!("`{key}` is given twice"));
    report.add(finding.help(format!("it is first given on line {line}")));
}
