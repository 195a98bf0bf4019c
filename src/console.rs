//! Data goes to stdout. Logs and messages go to stderr, with the config's secrets masked.

use std::{
    env,
    io::{self, IsTerminal, Write},
    sync::{OnceLock, PoisonError, RwLock},
};

use anabranch_config_schema::Secrets;
use anabranch_core::Error;
use indicatif::ProgressBar;
use tracing::level_filters::LevelFilter;

use crate::failure::{Failure, Outcome};

const LOG_LEVEL_VARIABLE: &str = "ANABRANCH_LOG";

static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();
static SECRETS: RwLock<Secrets> = RwLock::new(Secrets::new());

/// Masks these in all that goes to stderr from now on.
pub(crate) fn keep_secret(secrets: Secrets) {
    SECRETS.write().unwrap_or_else(PoisonError::into_inner).extend(secrets);
}

pub(crate) fn start_logging() -> Outcome {
    let level = match env::var(LOG_LEVEL_VARIABLE).unwrap_or_default().trim() {
        "" => LevelFilter::INFO,
        level => level.parse().map_err(|_| {
            Failure::Usage(format!(
                "{LOG_LEVEL_VARIABLE} is {level:?}; expected off, error, warn, info, debug or trace"
            ))
        })?,
    };
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(|| LogWriter).init();
    Ok(())
}

/// The subscriber writes each event whole, so no secret is split between two writes.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        eprint(&String::from_utf8_lossy(event));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn masked(text: &str) -> String {
    SECRETS.read().unwrap_or_else(PoisonError::into_inner).redact(text).to_string()
}

pub(crate) fn eprint(text: &str) {
    eprint_masked(&masked(text));
}

/// Shows `bar` below the messages. Returns `None` if stderr is no terminal.
pub(crate) fn start_progress(bar: ProgressBar) -> Option<ProgressBar> {
    (!bar.is_hidden()).then(|| PROGRESS.get_or_init(|| bar).clone())
}

pub(crate) fn end_progress() {
    PROGRESS.get().inspect(|bar| bar.finish_and_clear());
}

/// For text whose secrets are already masked. If stderr is gone there is nobody left to tell.
pub(crate) fn eprint_masked(text: &str) {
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
