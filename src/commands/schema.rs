//! `anabranch schema`.

use anabranch_config_schema::generate::{Extent, json_schema};

use crate::{config::CATALOG, console, failure::Outcome};

/// Prints the JSON Schema of a config file, for editors and other validators
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// For a file that is only laid over others, so that no key is required
    #[arg(long)]
    layer: bool,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let extent = if self.layer { Extent::Layer } else { Extent::WholeJob };
        console::print(format!("{:#}\n", json_schema(&CATALOG, "Anabranch job", extent)))
    }
}
