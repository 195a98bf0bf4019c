//! `anabranch init`.

use std::{fs::File, io::Write, path::PathBuf};

use anabranch_api::Error;
use anabranch_config_schema::{Group, generate::starter_config};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{
    config::CATALOG,
    console,
    failure::{Failure, Outcome},
};

const HEADER: &str = "\
# Check this file with `anabranch validate FILE`, and look up other keys with `anabranch explain --all`.
# For completion in an editor, run `anabranch schema > anabranch.schema.json` in this folder.
# yaml-language-server: $schema=anabranch.schema.json

";

/// Keys that the schema does not require, but that a first config needs.
const USUAL_KEYS: &[&str] = &["name", "state", "topic", "key", "zookeeper.quorum", "family", "password"];

/// A source with this key is a database, whose catalog knows every table and its key.
const DATABASE_KEY: &str = "database-name";

/// The examples of a Kudu source and a Kudu sink name one cluster, where the sink would be the source itself.
const SOURCE_MASTERS: &str = "\n  masters: localhost:7051\n";
const SINK_MASTERS: &str = "\n    masters: localhost:7051\n";
const OTHER_MASTERS: &str = "\n    masters: localhost:17051\n";

/// Prints a commented config to start from
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The type of the source
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "kafka", value_parser = index_in(&CATALOG.sources))]
    source: usize,

    /// The type of a sink. Can be repeated
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "hudi", value_delimiter = ',')]
    #[arg(value_parser = index_in(&CATALOG.sinks))]
    sink: Vec<usize>,

    /// Writes to this file, which must not exist, and not to stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn index_in(groups: &'static [Group]) -> impl TypedValueParser<Value = usize> {
    let index =
        |name: String| groups.iter().position(|group| group.name.eq_ignore_ascii_case(&name)).ok_or("no such type");
    PossibleValuesParser::new(groups.iter().map(|group| group.name)).try_map(index)
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let chosen = (0..CATALOG.sinks.len()).filter(|index| self.sink.contains(index));
        let sinks: Vec<_> = chosen.map(|index| &CATALOG.sinks[index]).collect();
        let source = &CATALOG.sources[self.source];
        let is_database = source.parameter(DATABASE_KEY).is_some();
        let mut config = HEADER.to_owned() + &starter_config(&CATALOG, source, &sinks, USUAL_KEYS, is_database);
        if config.contains(SOURCE_MASTERS) {
            config = config.replace(SINK_MASTERS, OTHER_MASTERS);
        }
        let Some(path) = self.output else { return console::print(config) };
        if ["toml", "json", "properties"].iter().any(|other| path.extension() == Some(other.as_ref())) {
            let message = "the starter config is YAML, so give its file a name that ends in `.yaml`";
            return Err(Failure::Usage(message.into()));
        }
        let written = File::create_new(&path).and_then(|mut file| file.write_all(config.as_bytes()));
        Ok(written.map_err(|cause| Error::io(format!("cannot create {}", path.display()), &cause))?)
    }
}
