//! Tables and partitions, and their Thrift form.

use std::collections::BTreeMap;

use anabranch_client_thrift::{Struct, Value};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// In Hive's words, such as `array<bigint>`.
    pub data_type: String,
    pub comment: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table {
    pub database: String,
    pub name: String,
    pub location: String,
    pub columns: Vec<Column>,
    pub partition_keys: Vec<Column>,
    pub parameters: BTreeMap<String, String>,
    pub input_format: String,
    pub output_format: String,
    pub serde: String,
    pub serde_parameters: BTreeMap<String, String>,
    /// All that the metastore sent, since an update replaces the whole table.
    stored: Struct,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub values: Vec<String>,
    pub location: String,
}

impl Table {
    /// A table whose files stay when it is dropped.
    pub fn external(database: &str, name: &str, location: &str) -> Self {
        let storage = Struct::new().with(5, false).with(6, -1i32);
        Self {
            database: database.into(),
            name: name.into(),
            location: location.into(),
            parameters: BTreeMap::from([("EXTERNAL".into(), "TRUE".into())]),
            stored: Struct::new().with(7, storage).with(12, "EXTERNAL_TABLE"),
            ..Self::default()
        }
    }

    pub(crate) fn decode(stored: Struct) -> Self {
        let storage = stored.child(7);
        let serde = storage.child(7);
        Self {
            name: stored.text(1),
            database: stored.text(2),
            partition_keys: decode_columns(stored.items(8)),
            parameters: stored.text_map(9),
            columns: decode_columns(storage.items(1)),
            location: storage.text(2),
            input_format: storage.text(3),
            output_format: storage.text(4),
            serde: serde.text(2),
            serde_parameters: serde.text_map(3),
            stored,
        }
    }

    pub(crate) fn encode(&self) -> Struct {
        let table = self.stored.clone().with(1, &self.name).with(2, &self.database).with(7, self.encode_storage());
        table.with(8, encode_columns(&self.partition_keys)).with(9, Value::string_map(self.parameters.clone()))
    }

    pub(crate) fn encode_partition(&self, Partition { values, location }: &Partition) -> Struct {
        let partition =
            Struct::new().with(1, Value::strings(values.clone())).with(2, &self.database).with(3, &self.name);
        partition.with(6, self.encode_storage().with(2, location)).with(7, Value::string_map([("", ""); 0]))
    }

    fn encode_storage(&self) -> Struct {
        let storage = self.stored.child(7);
        let serde = storage.child(7).with(2, &self.serde).with(3, Value::string_map(self.serde_parameters.clone()));
        let storage = storage.with(1, encode_columns(&self.columns)).with(2, &self.location);
        storage.with(3, &self.input_format).with(4, &self.output_format).with(7, serde)
    }
}

fn decode_columns(items: &[Value]) -> Vec<Column> {
    let decode = |fields: &Struct| Column { name: fields.text(1), data_type: fields.text(2), comment: fields.text(3) };
    items.iter().map(Value::fields).map(decode).collect()
}

fn encode_columns(columns: &[Column]) -> Vec<Struct> {
    let encode = |Column { name, data_type, comment }: &Column| {
        let fields = Struct::new().with(1, name).with(2, data_type);
        if comment.is_empty() { fields } else { fields.with(3, comment) }
    };
    columns.iter().map(encode).collect()
}
