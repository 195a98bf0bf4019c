//! What a job reads, as far as its config tells.

use anabranch_config_schema::Section;
use serde_json::Value;

use super::place::server;

/// The parameters that name a source's servers, each with its default port.
const SERVERS: [(&str, u16); 3] =
    [("properties.bootstrap.servers", 9092), ("masters", 7051), ("job.sourceMasterAddresses", 7051)];

#[derive(Default)]
pub(crate) struct Upstream {
    /// Empty for files.
    servers: Vec<String>,
    /// Topics, a pattern of them, or a path. Empty for Kudu, where any job can read any table.
    streams: Vec<String>,
}

impl Upstream {
    /// `section` is a source, or a job in the form of Kudu's own.
    pub(crate) fn of(section: &Section<'_>) -> Self {
        let texts = |key: &str| match section.setting(key).map(|setting| &setting.value) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            value => Vec::from_iter(value.and_then(Value::as_str)),
        };
        let items = |key: &str| texts(key).into_iter().flat_map(|text| text.split([',', ';'])).map(str::trim);
        let mut servers = Vec::new();
        for (key, port) in SERVERS {
            servers.extend(items(key).map(|address| match address.contains(':') {
                true => server(address),
                false => server(&format!("{address}:{port}")),
            }));
        }
        let streams = items("topic").chain(texts("topic-pattern")).chain(texts("path"));
        Self { servers, streams: streams.map(str::to_owned).collect() }
    }

    /// Whether both are known to read some of the same tables.
    pub(super) fn meets(&self, other: &Self) -> bool {
        let meet = |ours: &[String], theirs: &[String]| ours == theirs || ours.iter().any(|it| theirs.contains(it));
        meet(&self.servers, &other.servers) && meet(&self.streams, &other.streams)
    }
}
