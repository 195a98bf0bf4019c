//! The command line. Each subcommand is one file, with an `Args` and its `run`.

mod advise;
mod compact;
mod completions;
mod create;
mod dead_letters;
mod detach;
mod explain;
mod import;
mod init;
mod man;
mod promote;
mod read;
mod run;
mod schema;
mod seek;
mod selection;
mod show;
mod status;
mod validate;
mod verify;

use std::time::Duration;

use anabranch_api::Error;
use clap::{Parser, Subcommand};

use crate::failure::Outcome;

const AFTER_HELP: &str = "\
Exit codes: 0 done, 1 failed while working, 2 bad usage or config, 3 `verify` found differences.
ANABRANCH_LOG sets the level of the logs on stderr: off, error, warn, info (the default), debug or trace.
ANABRANCH_LOG_FORMAT=json makes each line on stderr a JSON object.
A variable such as ANABRANCH__SINKS__LAKE__COMMIT_INTERVAL overrides a setting, here sinks.lake.commit-interval.";

#[derive(Debug, Parser)]
#[command(name = "anabranch", version, about, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(run::Args),
    Read(read::Args),
    Status(status::Args),
    Verify(verify::Args),
    Create(create::Args),
    Compact(compact::Args),
    DeadLetters(dead_letters::Args),
    Seek(seek::Args),
    Promote(promote::Args),
    Detach(detach::Args),
    Validate(validate::Args),
    Show(show::Args),
    Advise(advise::Args),
    Explain(explain::Args),
    Schema(schema::Args),
    Init(init::Args),
    Import(import::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Cli {
    pub(crate) fn run(self) -> Outcome {
        match self.command {
            Command::Run(args) => args.run(),
            Command::Read(args) => block_on(args.run()),
            Command::Status(args) => block_on(args.run()),
            Command::Verify(args) => block_on(args.run()),
            Command::Create(args) => block_on(args.run()),
            Command::Compact(args) => block_on(args.run()),
            Command::DeadLetters(args) => block_on(args.run()),
            Command::Seek(args) => block_on(args.run()),
            Command::Promote(args) => block_on(args.run()),
            Command::Detach(args) => block_on(args.run()),
            Command::Validate(args) => args.run(),
            Command::Show(args) => args.run(),
            Command::Advise(args) => block_on(args.run()),
            Command::Explain(args) => args.run(),
            Command::Schema(args) => args.run(),
            Command::Init(args) => args.run(),
            Command::Import(args) => args.run(),
            Command::Completions(args) => args.run(),
            Command::Man(args) => args.run(),
        }
    }
}

/// Runs the async part of a command. Commands that need none start no threads.
fn block_on<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    // Each blocking thread keeps memory of its own, and work is spread over all idle ones, which keeps them alive. So
    // the extra threads from a burst must end quickly.
    const IDLE_THREAD_LIFE: Duration = Duration::from_millis(20);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_keep_alive(IDLE_THREAD_LIFE).build();
    let runtime = runtime.map_err(|cause| Error::io("cannot start threads", &cause))?;
    let result = runtime.block_on(work);
    // A blocking call that was given up on, such as one to a dead broker, must not hold up the exit.
    runtime.shutdown_background();
    result
}
