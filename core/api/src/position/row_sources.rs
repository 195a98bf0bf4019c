//! Which source tables a sink's rows have come from, so that a truncate of one never deletes the rows of another.

use serde::{Deserialize, Serialize};

/// What a record says about where it was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowSource {
    /// The names of the database, the schema and the table, as far as they are stated, joined by dots.
    Table(String),
    /// The mark that Debezium's topic router puts in a key. It also tells apart the tables of two servers.
    Mark(String),
}

impl RowSource {
    pub fn name(&self) -> &str {
        let (Self::Table(name) | Self::Mark(name)) = self;
        name
    }

    /// Whether `self` says all that `other` does. A statement may leave out the database, and has the case of a name as
    /// it was typed.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Table(ours), Self::Table(theirs)) => {
                format!(".{ours}").to_lowercase().ends_with(&format!(".{theirs}").to_lowercase())
            }
            _ => self == other,
        }
    }

    fn contradicts(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && !self.covers(other) && !other.covers(self)
    }
}

/// The sources that have been met, up to the first two that differ.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowSources {
    met: Vec<RowSource>,
    /// Whether the source of every row in the sink was noted.
    pub is_complete: bool,
}

impl RowSources {
    pub(super) fn is_unknown(&self) -> bool {
        self.met.is_empty() && !self.is_complete
    }

    pub fn met(&self) -> &[RowSource] {
        &self.met
    }

    /// Returns whether that was news.
    pub fn note(&mut self, source: &RowSource) -> bool {
        if self.two().is_some() || self.met.iter().any(|met| met.covers(source)) {
            return false;
        }
        self.met.retain(|met| !source.covers(met));
        self.met.push(source.clone());
        true
    }

    /// The names of two different sources, if there are several.
    pub fn two(&self) -> Option<[&str; 2]> {
        let last = self.met.last()?;
        let other = self.met.iter().find(|met| met.contradicts(last))?;
        Some([other.name(), last.name()])
    }

    pub(super) fn take_over(&mut self, other: &Self) {
        for source in &other.met {
            self.note(source);
        }
        self.is_complete = other.is_complete;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_name_is_no_second_table_and_hides_none() {
        let mut sources = RowSources::default();
        sources.note(&RowSource::Mark("one.east.t".into()));
        for name in ["t", "east.t", "T"] {
            sources.note(&RowSource::Table(name.into()));
            assert_eq!(sources.two(), None, "{name}");
        }
        for name in ["northeast.t", "west.t"] {
            sources.note(&RowSource::Table(name.into()));
            assert_eq!(sources.two(), Some(["east.t", "northeast.t"]));
        }
    }
}
