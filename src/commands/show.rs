//! `anabranch show`.

use anabranch_config_schema::{Setting, generate::yaml_value};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::{
    config::{ConfigArgs, Purpose},
    console,
    failure::{Failure, Outcome},
};

/// Prints the merged config, each value with the layer and line that it came from. Secrets are masked
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// How to print the values
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// YAML with flat keys, and each origin as a comment
    Human,
    /// A list of {key, value, layer, origin, file, line}
    Json,
}

impl Args {
    /// Prints the values of a bad config too, since that is when their origins are needed most.
    pub(super) fn run(self) -> Outcome {
        let mut checked = self.config.checked(Purpose::Check);
        let settings = checked.config.settings();
        console::print(match self.format {
            Format::Human => yaml(&settings),
            Format::Json => format!("{:#}\n", settings.iter().map(entry).collect::<Value>()),
        })?;
        if checked.config.has_errors() { Err(Failure::BadConfig) } else { Ok(()) }
    }
}

fn entry(setting: &Setting) -> Value {
    let Setting { key, value, origin } = setting;
    let (file, line) = origin.place().unzip();
    json!({ "key": key, "value": value, "layer": origin.layer(), "origin": origin.to_string(), "file": file, "line": line })
}

fn yaml(settings: &[Setting]) -> String {
    const WIDEST_ALIGNED: usize = 80;
    let pair =
        |setting: &Setting| format!("{}: {}", yaml_value(&setting.key.as_str().into()), yaml_value(&setting.value));
    let pairs: Vec<_> = settings.iter().map(pair).collect();
    let width = pairs.iter().map(|pair| pair.chars().count()).filter(|&len| len <= WIDEST_ALIGNED).max().unwrap_or(0);
    let origin = |setting: &Setting| setting.origin.to_string().replace(char::is_control, "?");
    pairs.iter().zip(settings).map(|(pair, setting)| format!("{pair:width$}  # {}\n", origin(setting))).collect()
}
