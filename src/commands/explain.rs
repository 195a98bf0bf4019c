//! `anabranch explain`.

use anabranch_config_schema::generate::reference::{self, Style};
use clap::ValueEnum;

use crate::{
    config::CATALOG,
    console,
    failure::{Failure, Outcome},
};

/// Prints the reference entry of a parameter
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A parameter, such as commit-interval; a group, such as hudi; or the code of a diagnostic
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    key: Option<String>,

    /// Prints the whole reference
    #[arg(long)]
    all: bool,

    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// Text for a terminal
    Human,
    /// A table for each group of parameters
    Markdown,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let style = match self.format {
            Format::Human => Style::Text,
            Format::Markdown => Style::Markdown,
        };
        let Some(key) = self.key else { return console::print(reference::all(&CATALOG, style)) };
        console::print(reference::explain(&CATALOG, key.trim(), style).map_err(|nearest| {
            let help = nearest
                .map_or("`anabranch explain --all` lists them".into(), |meant| format!("did you mean `{meant}`?"));
            Failure::Usage(format!("there is no parameter `{}`; {help}", key.escape_debug()))
        })?)
    }
}
