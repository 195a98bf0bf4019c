//! Log lines, as text or as JSON, and the latest problems for the job's page.

use std::{
    collections::VecDeque,
    env,
    fmt::{self, Write},
    sync::Mutex,
};

use anabranch_api::lock;
use tracing::{Event, Level, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{
    console,
    failure::{Failure, Outcome},
    log_entry::Entry,
};

const LEVEL_VARIABLE: &str = "ANABRANCH_LOG";
const FORMAT_VARIABLE: &str = "ANABRANCH_LOG_FORMAT";
const MAX_PROBLEMS: usize = 50;
const MAX_PROBLEM_CHARS: usize = 2000;

static PROBLEMS: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());

pub(crate) fn start() -> Outcome {
    let read = |name| env::var(name).unwrap_or_default().trim().to_owned();
    let unknown = |name, expected| Failure::Usage(format!("{name} is {:?}; expected {expected}", read(name)));
    match &*read(FORMAT_VARIABLE).to_lowercase() {
        "" | "text" => {}
        "json" => console::use_json(),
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

/// The latest warnings and errors, newest first.
pub(crate) fn recent_problems() -> Vec<Entry> {
    lock(&PROBLEMS).iter().cloned().collect()
}

struct Log;

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        let level = *event.metadata().level();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let mut entry = Entry::new(level, &console::masked(&message));
        console::write_stderr(&if console::is_json() { entry.json_line() } else { entry.text_line() });
        if level <= Level::WARN {
            entry.message = entry.message.chars().take(MAX_PROBLEM_CHARS).collect();
            let mut problems = lock(&PROBLEMS);
            problems.truncate(MAX_PROBLEMS - 1);
            problems.push_front(entry);
        }
    }
}
