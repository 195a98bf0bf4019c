//! Stands in for a database that the old job read itself: the topics that Debezium fills from it.

use super::{
    flow::Connector,
    remark::{Place, Remarks},
    settings::{Settings, variable},
};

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
    options.drop_all(&["*"], "reading the database is up to the Debezium connector", remarks);
    Connector::new("kafka", settings)
}
