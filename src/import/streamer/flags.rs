//! Streamer's flags, among those of `spark-submit`.

use super::command::Word;
use crate::import::{
    remark::{Place, Refusal, Remarks},
    settings::{Settings, is_among},
};

pub(super) const TIME_ZONE: &str = "spark.sql.session.timeZone";

const NO_SPARK: &str = "the job does not run on Spark";

/// The flags of `spark-submit`, and those of Streamer that only concern its JVM.
const OF_SPARK: [&str; 21] = [
    "--master",
    "--deploy-mode",
    "--name",
    "--jars",
    "--packages",
    "--exclude-packages",
    "--repositories",
    "--files",
    "--archives",
    "--properties-file",
    "--queue",
    "--principal",
    "--keytab",
    "--proxy-user",
    "--verbose",
    "--supervise",
    "--num-executors",
    "--total-executor-cores",
    "--spark-master",
    "--driver-*",
    "--executor-*",
];

#[derive(Default)]
pub(super) struct Flags {
    /// Streamer's own, and Spark's time zone. One without a value is empty.
    pub(super) given: Settings,
    /// What `--hoodie-conf` sets.
    pub(super) properties: Settings,
}

impl Flags {
    pub(super) fn of(words: &[Word], remarks: &mut Remarks) -> Result<Self, Refusal> {
        let mut flags = Self::default();
        let is_flag = |word: &Word| word.text.as_ref().is_some_and(|text| text.starts_with("--"));
        // What follows a redirection or a pipe is not the command's.
        let is_end = |word: &Word| {
            word.text.as_ref().is_some_and(|text| text.starts_with(['>', '|', '&', ';']) || text.starts_with("2>"))
        };
        let mut words = words.iter().take_while(|word| !is_end(word)).peekable();
        let mut is_past_jar = false;
        while let Some(word) = words.next() {
            let place = &word.place;
            let Some(text) = word.text.as_ref().filter(|_| is_flag(word)) else {
                if is_past_jar {
                    return Err(
                        place.refusal("this word belongs to no flag, and may stand for some that change the rows")
                    );
                }
                continue;
            };
            let (flag, value) = match text.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None => (&**text, words.next_if(|next| !is_flag(next)).map_or(Some(""), |next| next.text.as_deref())),
            };
            if flag == "--class" && value.is_some_and(|class| class.contains("MultiTable")) {
                return Err(
                    place.refusal("the multi-table Streamer is not imported; import each table's properties alone")
                );
            } else if flag == "--conf" {
                match value.and_then(|value| value.split_once('=')) {
                    Some((TIME_ZONE, zone)) => flags.given.set(TIME_ZONE, zone, place),
                    other => remarks.dropped(place, other.map_or(flag, |(key, _)| key), NO_SPARK),
                }
            } else if is_among(flag, &OF_SPARK) {
                remarks.dropped(place, flag, NO_SPARK);
            } else if flag != "--class" {
                is_past_jar = true;
                flags.add(flag, value, place)?;
            }
        }
        Ok(flags)
    }

    fn add(&mut self, flag: &str, value: Option<&str>, place: &Place) -> Result<(), Refusal> {
        let value =
            value.ok_or_else(|| place.refusal(format!("only a shell can tell the value of `{flag}`; write it out")))?;
        if flag == "--hoodie-conf" {
            let (key, value) = value.split_once('=').ok_or_else(|| place.refusal("expected `key=value`"))?;
            self.properties.set(key.trim(), value.trim(), place);
        } else if let Some(earlier) = self.given.value(flag).filter(|_| flag == "--transformer-class") {
            self.given.set(flag, format!("{earlier},{value}"), place);
        } else {
            self.given.set(flag, value, place);
        }
        Ok(())
    }
}
