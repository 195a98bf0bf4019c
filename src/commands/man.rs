//! `anabranch man`.

use std::io;

use anabranch_api::Error;
use clap::CommandFactory;
use clap_mangen::{Man, roff::Roff};

use super::Cli;
use crate::{console, failure::Outcome};

/// Prints the man page, in roff. Read it with `anabranch man | man -l -`
#[derive(Debug, clap::Args)]
pub(super) struct Args {}

impl Args {
    pub(super) fn run(self) -> Outcome {
        console::print(page().map_err(Error::internal)?)
    }
}

/// One page for all subcommands, so that there is one file to install.
fn page() -> io::Result<Vec<u8>> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let whole = Man::new(cli.clone());
    let mut page = Vec::new();
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_description_section(&mut page)?;
    whole.render_extra_section(&mut page)?;
    for command in cli.get_subcommands() {
        Roff::new()
            .control("SH", [format!("ANABRANCH {}", command.get_name().to_uppercase()).as_str()])
            .to_writer(&mut page)?;
        let man = Man::new(command.clone());
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        page.extend(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").into_bytes());
    }
    Ok(page)
}
