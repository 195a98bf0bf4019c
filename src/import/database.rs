//! The source for a database that the old job read: that database, or else the topics that Debezium fills from it.

use super::{
    flow::{Connector, table_name},
    remark::{Place, Remarks},
    settings::{Setting, Settings, is_among, variable},
};

/// These have the same names here.
const CONNECTION_OPTIONS: [&str; 4] = ["hostname", "port", "username", "password"];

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

/// Whether the old job's regular expression for a name stands for just that name.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name == table_name(name)
}

/// Reads one database of the `kind`, which is `postgres` or `mysql`. `options` are those of its connection.
pub(super) fn direct(
    kind: &'static str,
    database: &str,
    mut options: Settings,
    place: &Place,
    remarks: &mut Remarks,
) -> Connector {
    let mut settings = options.take_all(|option| is_among(&option.key, &CONNECTION_OPTIONS));
    settings.set("database-name", database, place);
    let prepare = "the job reads the database itself, and begins with a snapshot; `validate --connect` prints the SQL for \
                   what the server lacks. Unless the host is this machine, it needs TLS with a trusted certificate, so \
                   you may have to set `ssl-root-cert` or `ssl-mode`";
    remarks.ask(place, prepare);
    if let Some(slot) = options.take("slot.name") {
        remarks.ask(&slot.place, "the job makes its own slot; drop this one, or it keeps the database's log for ever");
    }
    for option in options.take_all(decides_rows).iter() {
        let text = format!(
            "`{}` decides which rows or values are read, and is not carried over; the job reads all of them unless you \
             set `exclude`, `computed` or `filter`",
            option.key
        );
        remarks.ask(&option.place, text);
    }
    options.drop_all(&["*"], "it is a setting of Flink CDC's reader", remarks);
    Connector::new(kind, settings)
}

/// For tables that cannot be read directly. `tables` are regular expressions for the parts of the topics' names that
/// follow Debezium's prefix.
pub(super) fn through_debezium(
    tables: &[String],
    mut options: Settings,
    place: &Place,
    remarks: &mut Remarks,
) -> Connector {
    let mut settings = Settings::default();
    settings.set("topic-pattern", format!(r"{}\.({})", variable("DEBEZIUM_TOPIC_PREFIX"), tables.join("|")), place);
    settings.set("format", "debezium-json", place);
    settings.set("properties.bootstrap.servers", variable("KAFKA_BOOTSTRAP_SERVERS"), place);
    let provide = "a job reads only one database of PostgreSQL or MySQL itself, with no merged tables and no regular \
                   expressions, so this config reads Debezium's topics from Kafka. Run a Debezium connector for these \
                   tables, with its first snapshot, a topic for each table, and JSON with schemas. \
                   DEBEZIUM_TOPIC_PREFIX is its `topic.prefix`";
    remarks.ask(place, provide);
    for option in options.take_all(decides_rows).iter() {
        let text =
            format!("`{}` decides which rows or values are read; set up the connector to do the same", option.key);
        remarks.ask(&option.place, text);
    }
    options.drop_all(&["*"], "reading the database is up to the Debezium connector", remarks);
    Connector::new("kafka", settings)
}
