//! The text of one layer, kept so that diagnostics can quote it.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use super::{Excerpt, MASK, Origin, embedded_secrets, is_secret_name};

/// A range of bytes in one of a report's documents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span {
    pub(crate) document: usize,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Span {
    pub(crate) fn new(document: usize, range: Range<usize>) -> Self {
        Self { document, start: range.start, end: range.end.max(range.start) }
    }
}

/// A file, or the `NAME=value` of a variable or a `--set`.
#[derive(Clone)]
pub(crate) struct Document {
    /// Where the document comes from. For a file, this names its first line.
    origin: Origin,
    /// Where relative paths start.
    pub(crate) folder: PathBuf,
    pub(crate) text: String,
    line_starts: Vec<usize>,
    /// The ranges that excerpts mask. One may be listed for several reasons.
    pub(super) hidden: Vec<Range<usize>>,
}

impl Document {
    pub(crate) fn file(path: &Path, text: String) -> Self {
        let origin = Origin::File { path: path.display().to_string(), line: 1, profile: None };
        // A pipe, such as /dev/stdin, is in no folder of the user's.
        let folder = path.parent().filter(|_| path.is_file() && !path.starts_with("/dev/stdin"));
        Self { folder: folder.map(Path::to_owned).unwrap_or_default(), ..Self::assignment(origin, text) }
    }

    pub(crate) fn assignment(origin: Origin, text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { origin, folder: PathBuf::new(), text, line_starts, hidden: Vec::new() }
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.origin, Origin::File { .. })
    }

    /// Masks all values if the text seems to hold a secret. In a file that cannot be parsed, any value may be part of
    /// one.
    pub(crate) fn hide_values_if_any_is_secret(&mut self) {
        if !is_secret_name(&self.text) && embedded_secrets(&self.text).is_empty() {
            return;
        }
        for (line, &start) in self.text.split('\n').zip(&self.line_starts) {
            let is_key = |key: &str| key.trim().chars().all(|c| c.is_alphanumeric() || "._-\"".contains(c));
            let key = line.split_once(": ").or(line.split_once(" = ")).map(|(key, _)| key).filter(|key| is_key(key));
            let value = line[key.map_or(0, |key| key.len() + 2)..].trim_start();
            self.hidden.push(start + line.len() - value.len()..start + line.len());
        }
    }

    /// Where the bytes `within` a `value` stand, if it was read from `span`. There it may have quotes, escapes and
    /// indentation besides its own characters, and a line break for a space.
    pub(crate) fn locate(&self, span: Span, value: &str, within: &Range<usize>) -> Option<Span> {
        let mut written = self.text.get(span.start..span.end)?.char_indices();
        let mut found: Option<Range<usize>> = None;
        let last = value.trim_end().char_indices().next_back()?.0;
        // A fault at the end, such as a missing bracket, is shown at the last character.
        let start = within.start.min(last);
        for (at, wanted) in value.char_indices().take_while(|(at, _)| *at < within.end.max(start + 1)) {
            if wanted.is_whitespace() {
                continue;
            }
            let (offset, _) = written.find(|(_, character)| *character == wanted)?;
            if at >= start {
                found = Some(found.map_or(offset, |found| found.start)..offset + wanted.len_utf8());
            }
        }
        found.map(|found| Span::new(span.document, span.start + found.start..span.start + found.end))
    }

    /// The nearest offset at or before `offset` at which the text can be cut.
    fn boundary(&self, offset: usize) -> usize {
        (0..=offset.min(self.text.len())).rfind(|&at| self.text.is_char_boundary(at)).unwrap_or(0)
    }

    fn line_of(&self, offset: usize) -> (usize, Range<usize>) {
        let number = self.line_starts.partition_point(|&start| start <= offset);
        (number, self.line_starts[number - 1]..self.line_starts.get(number).map_or(self.text.len(), |next| next - 1))
    }

    pub(crate) fn origin(&self, offset: usize, profile: Option<&str>) -> Origin {
        let Origin::File { path, .. } = &self.origin else { return self.origin.clone() };
        Origin::File { path: path.clone(), line: self.line_of(offset).0, profile: profile.map(str::to_owned) }
    }

    pub(super) fn column(&self, offset: usize) -> usize {
        let offset = self.boundary(offset);
        self.text[self.line_of(offset).1.start..offset].chars().count() + 1
    }

    /// The first line of `span`, cut to a readable length.
    pub(super) fn excerpt(&self, span: Span) -> Option<Excerpt> {
        const CONTEXT_BYTES: usize = 100;
        let start = self.boundary(span.start);
        let (_, line) = self.line_of(start);
        let end = self.boundary(span.end.min(line.end).min(start + 2 * CONTEXT_BYTES));
        let first = self.boundary(start.saturating_sub(CONTEXT_BYTES).max(line.start));
        let last = self.boundary((end + CONTEXT_BYTES).min(line.end));
        // People leave old passwords in comments.
        let comment = [" #", "\t#", " //", "/*"].iter().filter_map(|mark| self.text[end..last].find(mark)).min();
        let ellipsis = |is_cut: bool| if is_cut { "..." } else { "" };
        let after = self.masked(end..comment.map_or(last, |at| end + at));
        (span.end > 0 && !line.is_empty()).then(|| Excerpt {
            before: ellipsis(first > line.start).to_owned() + &self.masked(first..start),
            marked: self.masked(start..end),
            after: after + ellipsis(comment.is_none() && last < line.end),
        })
    }

    fn masked(&self, range: Range<usize>) -> String {
        let hidden: Vec<_> = self.hidden.iter().filter(|h| h.start < range.end && range.start < h.end).collect();
        let mut text = String::new();
        let mut was_hidden = false;
        for (at, character) in self.text[range.clone()].char_indices() {
            let is_hidden = hidden.iter().any(|hidden| hidden.contains(&(range.start + at)));
            if !is_hidden {
                text.push(character);
            } else if !was_hidden {
                text.push_str(MASK);
            }
            was_hidden = is_hidden;
        }
        text
    }
}
