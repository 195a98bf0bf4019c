//! One line of the log, as text or as JSON.

use jiff::Timestamp;
use serde::Serialize;
use tracing::Level;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Entry {
    time: String,
    level: &'static str,
    pub(crate) message: String,
}

impl Entry {
    /// The secrets of `message` are already masked: once it is escaped, they could not be found.
    pub(crate) fn new(level: Level, message: &str) -> Self {
        Self { time: format!("{:.6}", Timestamp::now()), level: level.as_str(), message: message.trim().into() }
    }

    pub(crate) fn json_line(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }

    /// Control characters are escaped, since a message may quote data, which must not control the terminal.
    pub(crate) fn text_line(&self) -> String {
        let mut line = format!("{} {:>5} ", self.time, self.level);
        for character in self.message.chars().chain(['\n']) {
            match character.is_control() && !"\n\t".contains(character) {
                true => line.extend(character.escape_default()),
                false => line.push(character),
            }
        }
        line
    }
}
