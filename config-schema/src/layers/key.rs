//! A key as the user wrote it, in any mix of dots and nesting.

use crate::diagnostic::Span;

#[derive(Debug, Clone, Default)]
pub(crate) struct WrittenKey {
    /// The flat form.
    pub(crate) text: String,
    /// Where each level of nesting ends in `text`, and where it was written.
    levels: Vec<(usize, Span)>,
    /// Where the key starts in `text`, after any `profiles.<name>.`.
    start: usize,
    /// Whether to ignore letter case and to take `_` for `-`, since the names of environment variables are in capitals
    /// and cannot hold `-`.
    is_loose: bool,
}

impl WrittenKey {
    pub(super) fn loose() -> Self {
        Self { is_loose: true, ..Self::default() }
    }

    pub(super) fn child(&self, name: &str, span: Span) -> Self {
        let text = if self.levels.is_empty() { name.to_owned() } else { format!("{}.{name}", self.text) };
        Self { levels: [&self.levels[..], &[(text.len(), span)]].concat(), text, ..*self }
    }

    pub(super) fn start_at(&mut self, start: usize) {
        self.start = start;
    }

    pub(super) fn rest(&self) -> Rest<'_> {
        Rest { key: self, start: self.start }
    }

    /// Where the innermost level was written.
    pub(crate) fn span(&self) -> Span {
        self.level_at(self.text.len()).1
    }

    fn level_at(&self, offset: usize) -> (usize, Span) {
        self.levels[self.levels.partition_point(|&(end, _)| end < offset).min(self.levels.len() - 1)]
    }
}

/// What is left of a key once its first parts have been recognised.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rest<'a> {
    key: &'a WrittenKey,
    start: usize,
}

impl<'a> Rest<'a> {
    pub(super) fn text(self) -> &'a str {
        &self.key.text[self.start..]
    }

    pub(super) fn start(self) -> usize {
        self.start
    }

    pub(super) fn is_empty(self) -> bool {
        self.text().is_empty()
    }

    pub(super) fn is_loose(self) -> bool {
        self.key.is_loose
    }

    fn skip(self, name_len: usize) -> Self {
        Self { start: (self.start + name_len + 1).min(self.key.text.len()), ..self }
    }

    /// What follows `name`, if the key starts with all of it.
    pub(super) fn strip(self, name: &str) -> Option<Self> {
        let (head, tail) = self.text().split_at_checked(name.len())?;
        let is_same = || head == name || (self.is_loose() && loosened(head) == loosened(name));
        ((tail.is_empty() || tail.starts_with('.')) && is_same()).then(|| self.skip(name.len()))
    }

    pub(super) fn is(self, name: &str) -> bool {
        self.text().len() == name.len() && self.strip(name).is_some()
    }

    /// The part of the key that was written at the current level of nesting.
    fn level(self) -> &'a str {
        &self.key.text[self.start..self.key.level_at(self.start).0]
    }

    /// Each way to take a name from the front, shortest first. A name may hold dots, but never spans two levels.
    pub(super) fn splits(self) -> impl DoubleEndedIterator<Item = (&'a str, Self)> {
        let level = self.level();
        let ends = level.match_indices('.').map(|(at, _)| at).chain([level.len()]);
        ends.map(move |end| (&level[..end], self.skip(end)))
    }

    /// Whether the current level opens a section of its own.
    pub(super) fn opens_section(self, value_is_empty: bool) -> bool {
        value_is_empty || self.level().len() < self.text().len()
    }

    /// Takes a name from the front by the nesting alone, for when the schema does not show where the name ends.
    pub(super) fn split_by_layout(self, value_is_empty: bool) -> (&'a str, Self) {
        let level = self.level();
        let name = if self.opens_section(value_is_empty) { level } else { level.split('.').next().unwrap_or(level) };
        (name, self.skip(name.len()))
    }

    /// The rest up to the end of the level that holds its byte at `offset`, and where that level was written.
    pub(super) fn through_level_at(self, offset: usize) -> (&'a str, Span) {
        let (end, span) = self.key.level_at(self.start + offset);
        (&self.key.text[self.start..end], span)
    }

    /// Where the part before the rest was written.
    pub(super) fn owner_span(self) -> Span {
        self.key.level_at(if self.is_empty() { self.start } else { self.start.saturating_sub(1) }).1
    }

    /// The flat key, from the top, with `rest` in place of the rest.
    pub(super) fn replaced(self, rest: &str) -> String {
        [&self.key.text[..self.start], rest].concat()
    }
}

/// The form in which the name of a variable is compared.
pub(super) fn loosened(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "_")
}
