//! Gathers what keeps a table from being written, so that one error names it all.

use anabranch_api::{Error, ErrorKind, Location, Result};

#[derive(Default)]
pub(crate) struct Obstacles(Vec<Error>);

impl Obstacles {
    pub(crate) fn extend(&mut self, found: impl IntoIterator<Item = Error>) {
        for obstacle in found {
            // Two checks may fail at the same file.
            if !self.0.contains(&obstacle) {
                self.0.push(obstacle);
            }
        }
    }

    /// Records the error of a check, and returns whether the check has passed. An outage says nothing about the table,
    /// so it is passed on.
    pub(crate) fn note(&mut self, check: Result<()>) -> Result<bool> {
        match check {
            Ok(()) => Ok(true),
            Err(error) if *error.kind() == ErrorKind::Failed => {
                self.extend([error]);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Returns the `outcome` of the checks if they have found nothing, and else one error that lists all obstacles.
    pub(crate) fn conclude<T>(mut self, outcome: Result<T>, table: &Location) -> Result<T> {
        match outcome {
            Ok(found) if self.0.is_empty() => return Ok(found),
            Err(error) if *error.kind() != ErrorKind::Failed => return Err(error),
            outcome => self.extend(outcome.err()),
        }
        if let [only] = &self.0[..] {
            let names_table = only.message().contains(&table.to_string());
            return Err(if names_table { only.clone() } else { only.clone().context(table) });
        }
        let mut message = format!("{table} cannot be written, for {} reasons:", self.0.len());
        for obstacle in &self.0 {
            message += &format!("\n  - {}", obstacle.message());
            message.extend(obstacle.hint().map(|hint| format!("\n    hint: {hint}")));
        }
        Err(Error::failed(message))
    }
}
