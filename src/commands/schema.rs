//! `anabranch schema`.

use anabranch_config_schema::generate::json_schema;

use crate::{connectors::CATALOG, console, failure::Outcome};

/// Prints the JSON Schema of a config file, for editors and other validators
#[derive(Debug, clap::Args)]
pub(super) struct Args {}

impl Args {
    pub(super) fn run(self) -> Outcome {
        console::print(format!("{:#}\n", json_schema(&CATALOG, "Anabranch job")))
    }
}
