//! A table's columns. Hudi records them as an Avro schema, which is kept as it was found, and only extended or widened.

use std::{collections::HashMap, sync::Arc};

use anabranch_api::{
    Error, Result,
    names::{self, SOURCE_NAMES, SourceNames},
    types,
};
use arrow_array::{Array, cast::AsArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde_json::{Value, json};

use super::column_names::{self, META_COLUMNS};

/// On an Avro field whose source type Hudi lacks, so that `read` can give it back.
const SOURCE_TYPE: &str = "anabranch.type";

/// A table's Avro schema, and the Arrow schemas that follow from it.
#[derive(Debug, Clone)]
pub struct TableSchema {
    avro: Value,
    /// The types that users see, and the [`SourceNames`].
    pub logical: SchemaRef,
    /// The types in the files, with every field nullable.
    pub stored: SchemaRef,
    /// The meta columns, then `stored`.
    pub file: SchemaRef,
    /// For each column, `None` if all of it is nullable. Another writer may have made a column with parts that cannot
    /// be null, and the field then says which.
    pub required: Vec<Option<Field>>,
    /// The Avro schema that commits record, without the meta columns.
    pub avro_text: String,
    pub(crate) file_avro_text: String,
}

/// Checks a column's name, and those inside its type.
pub fn check_column(name: &str, data_type: &DataType) -> Result<(), String> {
    avro_field(name, &stored_type(data_type), "").map(drop)
}

impl TableSchema {
    /// The schema of a table that has no columns yet.
    pub fn empty(table_name: &str) -> Result<Self> {
        let mut name: String = table_name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert(0, '_');
        }
        let namespace = format!("hoodie.{name}");
        Self::new(json!({"type": "record", "name": format!("{name}_record"), "namespace": namespace, "fields": []}))
    }

    /// Parses an Avro schema, with or without the meta columns.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(
            serde_json::from_str(text)
                .map_err(|cause| Error::failed(format!("the table's schema is damaged: {cause}")))?,
        )
    }

    fn new(mut avro: Value) -> Result<Self> {
        let Some(fields) = avro.get_mut("fields").and_then(Value::as_array_mut) else {
            return Err(Error::failed("the table's schema is no Avro record"));
        };
        fields.retain(|field| !META_COLUMNS.iter().any(|name| field["name"] == *name));
        let mut logical = Vec::new();
        let mut stored = Vec::new();
        let mut required = Vec::new();
        let mut named = HashMap::new();
        for field in fields.iter() {
            let name = field["name"].as_str().unwrap_or_default();
            let exact = from_avro(name, &field["type"], &mut named, 0).ok_or_else(|| {
                Error::failed(format!("the table's column `{name}` has the unsupported type {}", field["type"]))
            })?;
            let relaxed = Field::new(name, map_leaves(exact.data_type(), &DataType::clone), true);
            let source_type = field[SOURCE_TYPE].as_str().and_then(|text| types::parse(text).ok());
            let source_type = source_type.filter(|source_type| stored_type(source_type) == *relaxed.data_type());
            logical.push(Field::new(name, source_type.unwrap_or_else(|| relaxed.data_type().clone()), true));
            required.push((exact != relaxed).then_some(exact));
            stored.push(relaxed);
        }
        let meta_fields =
            META_COLUMNS.map(|name| json!({"name": name, "type": ["null", "string"], "doc": "", "default": null}));
        let file_fields: Value = meta_fields.into_iter().chain(fields.iter().cloned()).collect();
        let mut file_avro = avro.clone();
        file_avro["fields"] = file_fields;
        // The source's names are needed once for the table, and would only make each file larger.
        let source_names = file_avro.as_object_mut().and_then(|record| record.remove(SOURCE_NAMES));
        let source_names = source_names.and_then(|text| Some((SOURCE_NAMES.to_owned(), text.as_str()?.to_owned())));
        let meta = META_COLUMNS.map(|name| Field::new(name, DataType::Utf8, true));
        Ok(Self {
            file: Arc::new(Schema::new(meta.into_iter().chain(stored.iter().cloned()).collect::<Vec<_>>())),
            logical: Arc::new(Schema::new(logical).with_metadata(source_names.into_iter().collect::<HashMap<_, _>>())),
            stored: Arc::new(Schema::new(stored)),
            required,
            avro_text: avro.to_string(),
            file_avro_text: file_avro.to_string(),
            avro,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.stored.fields().is_empty()
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.stored.fields().find(name).map(|(index, _)| index)
    }

    /// Appends those of `columns` that are new. The error is a sentence that says why one cannot be stored.
    pub fn extended<'a>(&self, columns: impl Iterator<Item = (&'a str, &'a DataType)>) -> Result<Self, String> {
        let mut names: HashMap<_, _> =
            self.stored.fields().iter().map(|f| (f.name().to_lowercase(), f.name().as_str())).collect();
        let mut avro = self.avro.clone();
        for (name, data_type) in columns {
            match names.insert(name.to_lowercase(), name) {
                Some(other) if other == name => continue,
                Some(other) => return Err(format!("column `{name}`: readers cannot tell it from `{other}`")),
                None => {}
            }
            let field = self.field(name, data_type)?;
            avro["fields"].as_array_mut().into_iter().for_each(|fields| fields.push(field.clone()));
        }
        Self::new(avro).map_err(|error| error.message().to_owned())
    }

    /// Notes the source's names of the columns for which it has none. `None` if there are no such columns.
    pub fn with_source_names(&self, given: SourceNames) -> Result<Option<Self>, String> {
        let mut known = SourceNames::of(&self.logical);
        let count = known.0.len();
        for (path, name) in given.0 {
            known.0.entry(path).or_insert(name);
        }
        if known.0.len() == count {
            return Ok(None);
        }
        let mut avro = self.avro.clone();
        avro[SOURCE_NAMES] = known.encode().into();
        Self::new(avro).map(Some).map_err(|error| error.message().to_owned())
    }

    /// Changes the types of existing columns. The caller has checked that readers can promote the old values.
    pub fn widened(&self, columns: &[(&str, DataType)]) -> Result<Self, String> {
        let mut avro = self.avro.clone();
        for (name, data_type) in columns {
            let mut fields = avro["fields"].as_array_mut().into_iter().flatten();
            if let Some(field) = fields.find(|field| field["name"] == *name) {
                let doc = field.get("doc").cloned();
                *field = self.field(name, data_type)?;
                doc.into_iter().for_each(|doc| field["doc"] = doc);
            }
        }
        Self::new(avro).map_err(|error| error.message().to_owned())
    }

    fn field(&self, name: &str, data_type: &DataType) -> Result<Value, String> {
        let scope =
            [&self.avro["namespace"], &self.avro["name"]].map(|part| part.as_str().unwrap_or_default()).join(".");
        let stored = stored_type(data_type);
        let mut field = avro_field(name, &stored, scope.trim_start_matches('.'))?;
        if stored != *data_type {
            field[SOURCE_TYPE] = types::name(data_type).into();
        }
        Ok(field)
    }
}

/// The type in which the files hold a column. Spark with Hudi 0.15 has no timestamps without a zone, no times of day,
/// and no unit but microseconds.
pub fn stored_type(data_type: &DataType) -> DataType {
    map_leaves(data_type, &|leaf| match leaf {
        DataType::Int8 | DataType::Int16 => DataType::Int32,
        DataType::Timestamp(..) => types::instant(TimeUnit::Microsecond),
        DataType::Time32(_) => DataType::Int32,
        DataType::Time64(_) => DataType::Int64,
        other => other.clone(),
    })
}

/// Replaces nanoseconds with microseconds. That loses nothing of what the files hold, and has room for every year.
pub fn without_nanoseconds(data_type: &DataType) -> DataType {
    map_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    })
}

/// Rebuilds a type with every part nullable.
fn map_leaves(data_type: &DataType, leaf: &dyn Fn(&DataType) -> DataType) -> DataType {
    match data_type {
        DataType::List(element) => types::list(map_leaves(element.data_type(), leaf)),
        DataType::Map(entries, _) => types::map(map_leaves(types::map_value(entries), leaf)),
        DataType::Struct(fields) => {
            types::row(fields.iter().map(|f| (f.name().clone(), map_leaves(f.data_type(), leaf))))
        }
        other => leaf(other),
    }
}

/// The fewest bytes that hold every unscaled value.
pub(crate) fn decimal_bytes(precision: u8) -> u32 {
    (10u128.pow(precision.into()).ilog2() + 2).div_ceil(8)
}

fn avro_field(name: &str, stored: &DataType, scope: &str) -> Result<Value, String> {
    column_names::check(name)?;
    Ok(json!({"name": name, "type": to_avro(name, stored, scope)?, "default": null}))
}

/// Named types are named as Spark names them, since Avro resolves them by name.
fn to_avro(name: &str, stored: &DataType, scope: &str) -> Result<Value, String> {
    let inner_scope = format!("{scope}.{name}");
    let schema = match stored {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Timestamp(..) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed", "name": "fixed", "namespace": inner_scope, "size": decimal_bytes(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        // Java's reader would take Parquet's own `list` level for an element record of that name.
        DataType::List(_) if name == "list" => return to_avro("list_element", stored, scope),
        DataType::List(element) => json!({"type": "array", "items": to_avro(name, element.data_type(), scope)?}),
        DataType::Map(entries, _) => json!({"type": "map", "values": to_avro(name, types::map_value(entries), scope)?}),
        DataType::Struct(fields) => {
            for (index, field) in fields.iter().enumerate() {
                if let Some(other) = fields[..index].iter().find(|other| names::are_alike(other.name(), field.name())) {
                    return Err(format!(
                        "readers cannot tell its field `{}` from `{}`; give one another name with `rename`, which \
                         lists it as `column.field` in the source's spelling",
                        field.name(),
                        other.name()
                    ));
                }
            }
            let fields = fields.iter().map(|field| avro_field(field.name(), field.data_type(), &inner_scope));
            json!({"type": "record", "name": name, "namespace": scope, "fields": fields.collect::<Result<Value, _>>()?})
        }
        other => return Err(format!("Hudi cannot store {}", types::name(other))),
    };
    Ok(json!(["null", schema]))
}

/// A field that is nullable exactly where the Avro type is. `None` for a type that we cannot write back.
fn from_avro(name: &str, schema: &Value, named: &mut HashMap<String, DataType>, depth: usize) -> Option<Field> {
    if depth > 2 * types::MAX_DEPTH + 2 {
        return None;
    }
    if let Some(branches) = schema.as_array() {
        let [only] = branches.iter().filter(|branch| *branch != "null").collect::<Vec<_>>()[..] else { return None };
        return Some(from_avro(name, only, named, depth + 1)?.with_nullable(branches.len() > 1));
    }
    let kind = schema.as_str().or(schema["type"].as_str())?;
    let data_type = match (kind, schema["logicalType"].as_str().unwrap_or_default()) {
        ("fixed" | "bytes", "decimal") => {
            let precision = schema["precision"].as_u64().filter(|precision| (1..=38).contains(precision))?;
            DataType::Decimal128(precision as u8, i8::try_from(schema["scale"].as_u64().unwrap_or(0)).ok()?)
        }
        ("int", "date") => DataType::Date32,
        ("long", "timestamp-millis") => types::instant(TimeUnit::Millisecond),
        ("long", "timestamp-micros") => types::instant(TimeUnit::Microsecond),
        ("long", "local-timestamp-millis") => DataType::Timestamp(TimeUnit::Millisecond, None),
        ("long", "local-timestamp-micros") => DataType::Timestamp(TimeUnit::Microsecond, None),
        ("boolean", _) => DataType::Boolean,
        ("int", _) => DataType::Int32,
        ("long", _) => DataType::Int64,
        ("float", _) => DataType::Float32,
        ("double", _) => DataType::Float64,
        ("string", _) => DataType::Utf8,
        ("bytes", _) => DataType::Binary,
        ("array", _) => DataType::List(Arc::new(from_avro("element", &schema["items"], named, depth + 1)?)),
        ("map", _) => {
            let entry = vec![
                Field::new("key", DataType::Utf8, false),
                from_avro("value", &schema["values"], named, depth + 1)?,
            ];
            DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
        }
        ("record", _) => {
            let fields = schema["fields"].as_array()?.iter();
            DataType::Struct(
                fields.map(|f| from_avro(f["name"].as_str()?, &f["type"], named, depth + 1)).collect::<Option<_>>()?,
            )
        }
        (reference, _) if schema.is_string() => {
            named.get(reference).or(named.get(reference.rsplit('.').next()?))?.clone()
        }
        _ => return None,
    };
    if let Some(short) = schema["name"].as_str() {
        named.insert(short.to_owned(), data_type.clone());
        named.insert(format!("{}.{short}", schema["namespace"].as_str().unwrap_or_default()), data_type.clone());
    }
    Some(Field::new(name, data_type, false))
}

/// Whether a value has a null where `required` allows none.
pub fn lacks_required(array: &dyn Array, row: usize, required: &Field) -> bool {
    let any = |items: &dyn Array, field: &Field| (0..items.len()).any(|item| lacks_required(items, item, field));
    match required.data_type() {
        _ if array.is_null(row) => !required.is_nullable(),
        DataType::List(element) => any(&array.as_list::<i32>().value(row), element),
        DataType::Map(entries, _) => any(&array.as_map().value(row), entries),
        DataType::Struct(fields) => {
            fields.iter().zip(array.as_struct().columns()).any(|(field, column)| lacks_required(column, row, field))
        }
        _ => false,
    }
}
