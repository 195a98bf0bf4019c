//! Data goes to stdout. Logs and messages go to stderr, with the config's secrets masked.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        OnceLock, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anabranch_api::Error;
use anabranch_config_schema::Secrets;
use indicatif::{HumanCount, ProgressBar};
use tracing::Level;

use crate::{
    failure::{Failure, Outcome},
    log_entry::Entry,
};

static IS_JSON: AtomicBool = AtomicBool::new(false);
static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();
static SECRETS: RwLock<Secrets> = RwLock::new(Secrets::new());

/// Makes everything that goes to stderr a line of JSON.
pub(crate) fn use_json() {
    IS_JSON.store(true, Relaxed);
}

pub(crate) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Masks these secrets in everything that goes to stderr from now on.
pub(crate) fn keep_secret(secrets: Secrets) {
    SECRETS.write().unwrap_or_else(PoisonError::into_inner).extend(secrets);
}

pub(crate) fn masked(text: &str) -> String {
    SECRETS.read().unwrap_or_else(PoisonError::into_inner).redact(text).to_string()
}

/// Replaces control characters. A name or a cause may quote a record, whose text must not control the terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(crate) fn eprint(text: &str) {
    eprint_masked(Level::INFO, &masked(text));
}

pub(crate) fn eprint_error(cause: impl Display) {
    let prefix = if is_json() { "" } else { "error: " };
    eprint_masked(Level::ERROR, &masked(&format!("{prefix}{cause}\n")));
}

/// Prints why a command failed, unless that has been printed, and returns the exit code.
pub(crate) fn report(failure: Failure) -> i32 {
    match failure {
        Failure::Work(errors) => {
            errors.iter().for_each(eprint_error);
            1
        }
        Failure::Usage(message) => {
            eprint_error(message);
            2
        }
        Failure::BadConfig => 2,
        Failure::Differences => 3,
    }
}

/// Shows `bar` below the messages. Returns `None` if stderr is no terminal, or is for JSON.
pub(crate) fn start_progress(bar: ProgressBar) -> Option<ProgressBar> {
    (!bar.is_hidden() && !is_json()).then(|| PROGRESS.get_or_init(|| bar).clone())
}

pub(crate) fn end_progress() {
    PROGRESS.get().inspect(|bar| bar.finish_and_clear());
}

/// For text whose secrets are already masked. In a JSON log it becomes one entry of this level.
pub(crate) fn eprint_masked(level: Level, text: &str) {
    match is_json() {
        true if text.trim().is_empty() => {}
        true => write_stderr(&Entry::new(level, text).json_line()),
        false => write_stderr(text),
    }
}

/// A failed write is ignored, since there is nowhere left to report it.
pub(crate) fn write_stderr(text: &str) {
    let write = || drop(io::stderr().write_all(text.as_bytes()));
    match PROGRESS.get().filter(|bar| !bar.is_finished()) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub(crate) fn print(data: impl AsRef<[u8]>) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout_outcome(stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()))
}

/// A reader that has left, such as `head`, is no failure.
pub(crate) fn stdout_outcome(written: io::Result<()>) -> Outcome {
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("cannot write to stdout", &cause).into())
        }
        _ => Ok(()),
    }
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
