//! Log lines, as text or as JSON, and the latest problems for the job's page.

use std::{
    collections::VecDeque,
    env,
    fmt::{self, Write},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anabranch_api::lock;
use jiff::Timestamp;
use serde::Serialize;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{
    console,
    failure::{Failure, Outcome},
};

const LEVEL_VARIABLE: &str = "ANABRANCH_LOG";
const FORMAT_VARIABLE: &str = "ANABRANCH_LOG_FORMAT";
const MAX_PROBLEMS: usize = 50;
const MAX_PROBLEM_CHARS: usize = 2000;

static IS_JSON: AtomicBool = AtomicBool::new(false);
static PROBLEMS: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());

/// A line of the JSON log.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Entry {
    time: String,
    level: &'static str,
    message: String,
}

pub(crate) fn start() -> Outcome {
    let read = |name| env::var(name).unwrap_or_default().trim().to_owned();
    let unknown = |name, expected| Failure::Usage(format!("{name} is {:?}; expected {expected}", read(name)));
    match &*read(FORMAT_VARIABLE).to_lowercase() {
        "" | "text" => {}
        "json" => IS_JSON.store(true, Relaxed),
        _ => return Err(unknown(FORMAT_VARIABLE, "text or json")),
    }
    let level = match &*read(LEVEL_VARIABLE) {
        "" => LevelFilter::INFO,
        level => level.parse().map_err(|_| unknown(LEVEL_VARIABLE, "off, error, warn, info, debug or trace"))?,
    };
    // A program that uses this crate as a library may have a subscriber of its own.
    let _ = tracing_subscriber::registry().with(level).with(Log).try_init();
    Ok(())
}

pub(crate) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// The latest warnings and errors, newest first.
pub(crate) fn recent_problems() -> Vec<Entry> {
    lock(&PROBLEMS).iter().cloned().collect()
}

impl Entry {
    /// The secrets of `message` are already masked: once it is escaped, they could not be found.
    pub(crate) fn new(level: Level, message: &str) -> Self {
        Self { time: format!("{:.6}", Timestamp::now()), level: level.as_str(), message: message.trim().into() }
    }

    pub(crate) fn json_line(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }

    /// A message may quote data, which must not drive the terminal.
    fn text_line(&self) -> String {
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

struct Log;

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, level) = (String::new(), *event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let entry = Entry::new(level, &console::masked(&message));
        console::write_stderr(&if is_json() { entry.json_line() } else { entry.text_line() });
        if level <= Level::WARN {
            let mut problems = lock(&PROBLEMS);
            problems.truncate(MAX_PROBLEMS - 1);
            problems.push_front(Entry { message: entry.message.chars().take(MAX_PROBLEM_CHARS).collect(), ..entry });
        }
    }
}
