//! Streamer's source classes and their properties.

use crate::import::{
    flow::{Connector, TOMBSTONES, name_of_files},
    remark::{Place, Refusal, Remarks},
    settings::{Setting, Settings},
};

const TOPIC: &str = "hoodie.streamer.source.kafka.topic";
const ROOT: &str = "hoodie.streamer.source.dfs.root";
const SUBJECT_URL: &str = "hoodie.streamer.schemaprovider.registry.url";
const REGISTRY_URL: &str = "schema.registry.url";

/// Each class with our source's type and format.
const CLASSES: [(&str, &str, &str); 5] = [
    ("JsonKafkaSource", "kafka", "json"),
    ("AvroKafkaSource", "kafka", "avro-confluent"),
    ("JsonDFSSource", "file", "json"),
    ("ParquetDFSSource", "file", "parquet"),
    ("CsvDFSSource", "file", "csv"),
];

/// Takes the source's settings out of `properties`. Also gives the table's `from`.
pub(super) fn of(
    class: Option<Setting>,
    properties: &mut Settings,
    place: &Place,
    remarks: &mut Remarks,
) -> Result<(Connector, Option<String>), Refusal> {
    let name = match &class {
        Some(class) => class.value.trim().strip_prefix("org.apache.hudi.utilities.sources.").unwrap_or_default(),
        None if properties.get(TOPIC).is_none() => "JsonDFSSource",
        None if properties.get(REGISTRY_URL).is_some() => "AvroKafkaSource",
        None => "JsonKafkaSource",
    };
    let Some(&(_, kind, format)) = CLASSES.iter().find(|(other, ..)| *other == name) else {
        let reason = match name.contains("Debezium") {
            true => "Streamer's Debezium sources add columns and merge rules of their own; fill a new table with \
                     `format: debezium-avro-confluent`, starting from `anabranch init`"
                .into(),
            false => format!("the source classes that are imported are {}", CLASSES.map(|(name, ..)| name).join(", ")),
        };
        return Err(class.as_ref().map_or(place, |class| &class.place).refusal(reason));
    };
    let mut settings = Settings::default();
    let origin = properties.require(if kind == "kafka" { TOPIC } else { ROOT }, place)?;
    settings.set(if kind == "kafka" { "topic" } else { "path" }, &origin.value, &origin.place);
    settings.set("format", format, place);
    if format == "avro-confluent" {
        registry(properties, &mut settings, place)?;
    } else if format == "csv" {
        csv(properties, &mut settings, place)?;
    }
    if kind == "file" {
        return Ok((Connector::new(kind, settings), name_of_files(&origin.value)));
    }
    kafka(properties, &mut settings, place, remarks);
    remarks.ask(&origin.place, TOMBSTONES);
    Ok((Connector::new(kind, settings), Some(origin.value)))
}

fn registry(properties: &mut Settings, settings: &mut Settings, place: &Place) -> Result<(), Refusal> {
    let url = properties.take(REGISTRY_URL).or(properties.get(SUBJECT_URL).cloned());
    let url =
        url.ok_or_else(|| place.refusal(format!("Avro needs a schema registry, and `{REGISTRY_URL}` is not set")))?;
    settings.set("avro-confluent.url", url.value.split("/subjects/").next().unwrap_or_default(), &url.place);
    let logins = properties.take_all(|setting| setting.key.ends_with("basic.auth.user.info"));
    for login in logins.iter() {
        settings.set("avro-confluent.basic-auth.user-info", &login.value, &login.place);
    }
    properties.take_all(|it| it.key.ends_with("basic.auth.credentials.source") && (it.is("USER_INFO") || it.is("URL")));
    properties.take_all(|it| it.key.ends_with(".value.deserializer.class") && it.class() == "KafkaAvroDeserializer");
    Ok(())
}

fn csv(properties: &mut Settings, settings: &mut Settings, place: &Place) -> Result<(), Refusal> {
    if !properties.take("hoodie.streamer.csv.header").is_some_and(|header| header.is("true")) {
        return Err(place.refusal("the files have no header, and the file source needs one"));
    }
    let separator = properties.take("hoodie.streamer.csv.sep");
    settings.set("csv.field-delimiter", separator.map_or(",".into(), |setting| setting.value), place);
    Ok(())
}

/// Streamer hands every property that is not Hudi's to Kafka's consumer.
fn kafka(properties: &mut Settings, settings: &mut Settings, place: &Place, remarks: &mut Remarks) {
    match properties.take("auto.offset.reset") {
        Some(reset) if reset.is("earliest") => settings.set("scan.startup.mode", "earliest-offset", &reset.place),
        Some(reset) if reset.is("group") => settings.set("scan.startup.mode", "group-offsets", &reset.place),
        Some(reset) if reset.is("latest") => settings.set("scan.startup.mode", "latest-offset", &reset.place),
        _ => remarks.ask(place, "a new table starts at the oldest message; set `scan.startup.mode` for another place"),
    }
    properties.drop_all(&[REGISTRY_URL], "the format needs no registry", remarks);
    let tuning = ["hoodie.streamer.kafka.source.maxEvents", "hoodie.streamer.source.kafka.minPartitions"];
    properties.drop_all(&tuning, "`commit-rows` and `memory-limit` bound a commit", remarks);
    let commits = ["hoodie.streamer.source.kafka.enable.commit.offset", "enable.auto.commit"];
    properties.drop_all(&commits, "the group's offsets always follow the sinks", remarks);
    for setting in properties.take_all(|setting| !setting.key.starts_with("hoodie.")).iter() {
        settings.set(&format!("properties.{}", setting.key), &setting.value, &setting.place);
    }
}
