//! Options of Flink's Kafka connectors and formats that are not parameters here.

use anabranch_api::ForeignOption;

pub(crate) const FOREIGN_OPTIONS: &[ForeignOption] = &[
    ForeignOption::only(&["connector"], &["kafka", "upsert-kafka"], "`type` selects the source"),
    ForeignOption::only(&["scan.bounded.mode"], &["unbounded"], "`run --once` stops at the latest offsets"),
    ForeignOption::refused(
        &["scan.bounded.specific-offsets", "scan.bounded.timestamp-millis"],
        "`run --once` stops at the latest offsets",
    ),
    ForeignOption::refused(&["value.format"], "use `format`"),
    ForeignOption::refused(&["key.fields", "key.fields-prefix"], "name the key columns in `tables.<name>.key`"),
    ForeignOption::ignored(&["value.fields-include"], "key columns that a value lacks come from the message key"),
    ForeignOption::ignored(&["debezium-json.schema-include"], "embedded schemas are recognised in each message"),
    ForeignOption::only(
        &[
            "json.ignore-parse-errors",
            "debezium-json.ignore-parse-errors",
            "canal-json.ignore-parse-errors",
            "maxwell-json.ignore-parse-errors",
        ],
        &["false"],
        "a bad record is never skipped; `on-bad-record: dead-letter` sets it aside",
    ),
    ForeignOption::only(&["json.fail-on-missing-field"], &["false"], "a missing field is null"),
    ForeignOption::ignored(
        &[
            "json.timestamp-format.standard",
            "debezium-json.timestamp-format.standard",
            "canal-json.timestamp-format.standard",
            "maxwell-json.timestamp-format.standard",
        ],
        "timestamps are read in both the SQL and the ISO 8601 form",
    ),
    ForeignOption::refused(
        &["canal-json.database.include", "canal-json.table.include"],
        "`tables` says which are read",
    ),
    ForeignOption::refused(
        &[
            "avro-confluent.schema-registry.url",
            "debezium-avro-confluent.schema-registry.url",
            "protobuf-confluent.schema-registry.url",
            "debezium-protobuf-confluent.schema-registry.url",
        ],
        "leave out `schema-registry.`",
    ),
    ForeignOption::only(
        &["avro-confluent.basic-auth.credentials-source", "debezium-avro-confluent.basic-auth.credentials-source"],
        &["USER_INFO", "URL"],
        "the user and password come from `basic-auth.user-info`, or else from the URL",
    ),
    ForeignOption::only(
        &["avro-confluent.bearer-auth.credentials-source", "debezium-avro-confluent.bearer-auth.credentials-source"],
        &["STATIC_TOKEN"],
        "the token comes from `bearer-auth.token`",
    ),
    ForeignOption::ignored(
        &[
            "avro-confluent.subject",
            "debezium-avro-confluent.subject",
            "avro-confluent.schema",
            "debezium-avro-confluent.schema",
        ],
        "each message is read with the schema that it names",
    ),
    ForeignOption::refused(
        &["avro-confluent.ssl.*", "debezium-avro-confluent.ssl.*"],
        "the registry's certificate is checked against the system's, or those in `SSL_CERT_FILE`",
    ),
    ForeignOption::refused(
        &["avro-confluent.properties.*", "debezium-avro-confluent.properties.*"],
        "the registry's client has no other settings",
    ),
    ForeignOption::refused(
        &["key.avro-confluent.*", "value.avro-confluent.*", "key.protobuf-confluent.*", "value.protobuf-confluent.*"],
        "keys and values share one registry; leave out the first part",
    ),
    ForeignOption::ignored(&["scan.parallelism", "scan.watermark.*"], "it tunes Flink's runtime"),
];
