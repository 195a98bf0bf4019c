//! Collects findings while a config is read. They become diagnostics at the end, when every secret is known.

use std::collections::HashSet;

use super::{Code, Diagnostic, Document, Excerpt, Origin, Secrets, Span, embedded_secrets};
use crate::Severity;

const MAX_FINDINGS: usize = 500;
const MAX_MESSAGE_CHARS: usize = 1000;
/// Help may hold statements to paste, which a cut would spoil.
const MAX_HELP_CHARS: usize = 100_000;

/// A diagnostic that may still hold secrets.
#[derive(Debug, Clone)]
pub(crate) struct Finding {
    severity: Severity,
    code: Code,
    span: Span,
    key: String,
    message: String,
    help: Option<String>,
}

impl Finding {
    pub(crate) fn error(code: Code, span: Span, key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, span, key: key.into(), message: message.into(), help: None }
    }

    pub(crate) fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Report {
    pub(crate) documents: Vec<Document>,
    pub(crate) secrets: Secrets,
    findings: Vec<Finding>,
    /// The findings so far. A sink's settings are read once for each table, which would otherwise repeat their
    /// problems.
    seen: HashSet<(Span, String)>,
}

impl Report {
    pub(crate) fn add_document(&mut self, document: Document) -> usize {
        self.documents.push(document);
        self.documents.len() - 1
    }

    /// Keeps the text at `span` out of excerpts.
    pub(crate) fn hide(&mut self, span: Span) {
        self.documents[span.document].hidden.push(span.start..span.end);
    }

    /// Undoes one call to [`Report::hide`].
    pub(crate) fn reveal(&mut self, span: Span) {
        let hidden = &mut self.documents[span.document].hidden;
        if let Some(index) = hidden.iter().position(|range| *range == (span.start..span.end)) {
            hidden.swap_remove(index);
        }
    }

    /// Keeps passwords within the text at `span` out of excerpts.
    pub(crate) fn hide_embedded(&mut self, span: Span) {
        let document = &mut self.documents[span.document];
        for range in embedded_secrets(document.text.get(span.start..span.end).unwrap_or_default()) {
            document.hidden.push(span.start + range.start..span.start + range.end);
        }
    }

    pub(crate) fn origin(&self, span: Span, profile: Option<&str>) -> Origin {
        self.documents[span.document].origin(span.start, profile)
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        if self.is_full() || !self.seen.insert((finding.span, finding.message.clone())) {
            return;
        }
        let span = finding.span;
        self.findings.push(finding);
        if self.findings.len() == MAX_FINDINGS {
            let message = format!("the config has {MAX_FINDINGS} problems, and the rest are not listed");
            self.findings.push(Finding::error(Code::LimitExceeded, span, "", message));
        }
    }

    /// Forgets the findings so far.
    pub(crate) fn clear(&mut self) {
        self.findings.clear();
        self.seen.clear();
    }

    pub(crate) fn is_full(&self) -> bool {
        self.findings.len() > MAX_FINDINGS
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// The findings with their secrets masked, in the order of the layers and their lines.
    pub(crate) fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| (finding.span.document, finding.span.start));
        let diagnostic = |finding: &Finding| Diagnostic {
            severity: finding.severity,
            code: finding.code,
            key: printable(&finding.key),
            message: printable(&self.secrets.redact(&finding.message)),
            help: finding.help.as_deref().map(|help| self.printable_help(finding.code, help)),
            origin: self.origin(finding.span, None),
            column: self.documents[finding.span.document].column(finding.span.start),
            excerpt: self.documents[finding.span.document].excerpt(finding.span).map(|excerpt| Excerpt {
                before: printable(&excerpt.before),
                marked: printable(&excerpt.marked),
                after: printable(&excerpt.after),
            }),
        };
        findings.into_iter().map(diagnostic).collect()
    }

    /// Only a server's findings have statements, which keep their lines.
    fn printable_help(&self, code: Code, help: &str) -> String {
        if code != Code::ConnectionCheck {
            return printable(help);
        }
        let lines = self.secrets.redact(help);
        lines.lines().map(|line| printable_up_to(line, MAX_HELP_CHARS)).collect::<Vec<_>>().join("\n")
    }
}

fn printable(text: &str) -> String {
    printable_up_to(text, MAX_MESSAGE_CHARS)
}

/// Makes text one line of bounded length, and escapes control characters and invisible characters.
fn printable_up_to(text: &str, max_chars: usize) -> String {
    let mut line = String::new();
    for character in text.chars().take(max_chars) {
        match character {
            '\t' => line.push(' '),
            '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => {
                line.extend(character.escape_unicode());
            }
            _ if character.is_control() => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    if text.chars().nth(max_chars).is_some() { line + "..." } else { line }
}
