//! Stands in for a database that the old job read itself: the topics that Debezium fills from it.

use super::{
    flow::Connector,
    remark::{Place, Remarks},
    settings::{Setting, Settings, is_among, variable},
};

/// Options of the old job's reader that leave out changes, or leave out or mask columns.
const ROW_OPTIONS: [&str; 6] = [
    "debezium.column.*",
    "debezium.skipped.operations",
    "debezium.snapshot.mode",
    "debezium.snapshot.select.*",
    "scan.read-changelog-as-append-only.enabled",
    "scan.startup.mode",
];

fn decides_rows(option: &Setting) -> bool {
    is_among(&option.key, &ROW_OPTIONS) && !option.is("initial") && !option.is("false")
}

/// `tables` are regular expressions for the parts of the topics' names that follow Debezium's prefix. `options` are
/// those of the database's connection.
pub(super) fn source(tables: &[String], mut options: Settings, place: &Place, remarks: &mut Remarks) -> Connector {
    let mut settings = Settings::default();
    settings.set("topic-pattern", format!(r"{}\.({})", variable("DEBEZIUM_TOPIC_PREFIX"), tables.join("|")), place);
    settings.set("format", "debezium-json", place);
    settings.set("properties.bootstrap.servers", variable("KAFKA_BOOTSTRAP_SERVERS"), place);
    let provide = "Anabranch does not read databases itself, so this config reads Debezium's topics from Kafka. Run a \
                   Debezium connector for these tables, with its first snapshot, a topic for each table, and JSON with \
                   schemas. DEBEZIUM_TOPIC_PREFIX is its `topic.prefix`";
    remarks.ask(place, provide);
    for option in options.take_all(decides_rows).iter() {
        let text =
            format!("`{}` decides which rows or values are read; set up the connector to do the same", option.key);
        remarks.ask(&option.place, text);
    }
    options.drop_all(&["*"], "reading the database is up to the Debezium connector", remarks);
    Connector::new("kafka", settings)
}
