//! What the user is told about the files, each thing at its place.

use std::{collections::BTreeSet, fmt, rc::Rc};

use anabranch_config_schema::Secrets;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(super) file: Rc<str>,
    pub(super) line: usize,
}

impl Place {
    pub(super) fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line }
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Refusal {
        Refusal { place: self.clone(), reason: reason.into() }
    }
}

/// Why something cannot be carried over. The reason never quotes an option's value, which may be a secret.
#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    pub(super) place: Place,
    pub(super) reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// Rows of the old job are missing from the config.
    Error,
    /// The user must provide or decide something.
    Action,
    /// A setting that has no bearing on the rows is not carried over.
    Note,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Remark {
    pub(crate) weight: Weight,
    place: Place,
    text: String,
}

impl fmt::Display for Remark {
    /// One line, whatever the names in it hold.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.weight {
            Weight::Error => "error",
            Weight::Action => "to do",
            Weight::Note => "note",
        };
        let line = format!("{label}: {}:{}: {}", self.place.file, self.place.line, self.text);
        f.write_str(&one_line(&line))
    }
}

/// Whether YAML or a terminal would take the character for more than text.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

pub(super) fn one_line(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

#[derive(Default)]
pub(super) struct Remarks(BTreeSet<Remark>);

impl Remarks {
    pub(super) fn refuse(&mut self, refusal: Refusal) {
        self.add(Weight::Error, &refusal.place, refusal.reason);
    }

    pub(super) fn leave_out(&mut self, table: &str, refusal: Refusal) {
        self.add(Weight::Error, &refusal.place, format!("`{table}` is left out: {}", refusal.reason));
    }

    pub(super) fn ask(&mut self, place: &Place, text: impl Into<String>) {
        self.add(Weight::Action, place, text.into());
    }

    pub(super) fn dropped(&mut self, place: &Place, key: &str, why: &str) {
        self.add(Weight::Note, place, format!("`{key}` is not carried over: {why}"));
    }

    fn add(&mut self, weight: Weight, place: &Place, text: String) {
        let mut secrets = Secrets::new();
        secrets.add_embedded(&text);
        self.0.insert(Remark { weight, place: place.clone(), text: secrets.redact(&text) });
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn has_errors(&self) -> bool {
        self.0.iter().any(|remark| remark.weight == Weight::Error)
    }

    /// The weightiest first, and then by place.
    pub(super) fn sorted(&self) -> Vec<Remark> {
        self.0.iter().cloned().collect()
    }
}
