//! Maps each column to a cell and a type. HBase stores no types, so the checkpoint holds this layout.
//!
//! An error that is a `String` says why a column has no place in the table.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{Error, Fit, TableSpec, fit, types};
use anabranch_client_hbase::Column;
use arrow_schema::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::Encoding;

const MAX_FAMILY_BYTES: usize = 127;

/// The families that the config gives to columns.
#[derive(Debug, Clone)]
pub(crate) struct Mapping {
    pub(crate) listed: BTreeMap<String, String>,
    pub(crate) others: Option<String>,
}

impl Mapping {
    /// Whether each column is a nested row that names its own family.
    pub(crate) fn is_by_rows(&self) -> bool {
        self.listed.is_empty() && self.others.is_none()
    }

    pub(crate) fn families(&self) -> impl Iterator<Item = &String> {
        self.others.iter().chain(self.listed.values())
    }

    pub(crate) fn fault_of_family(name: &str) -> Option<String> {
        let has_bad_character = name.contains(|c: char| c.is_control() || ":/\\".contains(c));
        let is_bad = name.is_empty() || name.len() > MAX_FAMILY_BYTES || name.starts_with('.') || has_bad_character;
        is_bad.then(|| {
            format!(
                "`{name}` cannot name a family: that has 1 to 127 bytes, no `:`, `/` or `\\`, and no `.` at its start"
            )
        })
    }

    /// The family of a column, or of a field of one that is a family.
    pub(crate) fn family_of<'a>(&'a self, column: &'a str, field: Option<&str>) -> Result<&'a str, String> {
        let family = match field {
            Some(_) => Some(column).filter(|_| self.is_by_rows()),
            None => self.listed.get(column).or(self.others.as_ref()).map(String::as_str),
        };
        let way_out = match self.is_by_rows() {
            true => "set `family`, as in `family: d`; without it, each column but the key must be a `row<...>`",
            false => "list it under `families`, set `family` for all that are not listed, or `exclude` it",
        };
        let family = family.ok_or_else(|| format!("column `{column}` has no family; {way_out}"))?;
        Self::fault_of_family(family).map_or(Ok(family), Err)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Empty until the type of every key column is known.
    pub(crate) key: Vec<KeyPart>,
    /// Buffers refer to these by index, so one is removed only while no change is buffered.
    pub(crate) slots: Vec<Slot>,
    /// A row that would have no cell gets a placeholder with an empty qualifier in this family. It is set when the
    /// first such row comes.
    pub(crate) placeholder_family: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyPart {
    pub(crate) column: String,
    #[serde(rename = "type", with = "type_name")]
    pub(crate) data_type: DataType,
}

/// One cell of each row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) column: String,
    /// Set if the column is a nested row that stands for a family.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) field: Option<String>,
    pub(crate) family: String,
    #[serde(rename = "type", with = "type_name")]
    pub(crate) data_type: DataType,
}

impl Slot {
    pub(crate) fn new(
        mapping: &Mapping,
        column: &str,
        field: Option<&str>,
        data_type: &DataType,
    ) -> Result<Self, String> {
        if field.unwrap_or(column).is_empty() {
            return Err("a column without a name cannot be a cell".into());
        }
        let family = mapping.family_of(column, field)?.to_owned();
        let data_type = storable(column, data_type)?;
        Ok(Self { column: column.into(), field: field.map(Into::into), family, data_type })
    }

    pub(crate) fn cell(&self) -> Column {
        Column::new(&self.family, Some(self.field.as_ref().unwrap_or(&self.column)))
    }

    /// The name of the column or field, for messages.
    pub(crate) fn name(&self) -> String {
        self.field.as_ref().map_or_else(|| self.column.clone(), |field| format!("{}.{field}", self.column))
    }
}

/// The type under which a column is recorded.
pub(crate) fn storable(column: &str, data_type: &DataType) -> Result<DataType, String> {
    let name = types::name(data_type);
    types::parse(&name).map_err(|_| format!("column `{column}` is {name}, which has no encoding in HBase"))
}

impl Layout {
    /// Adds what `columns` lists and the layout lacks, so that a read or a delete knows it before any row brings it.
    pub(crate) fn with_declared(mut self, table: &TableSpec, mapping: &Mapping) -> Result<Self, String> {
        if self.key.is_empty() {
            let part = |column: &String| {
                Some(KeyPart { column: column.clone(), data_type: table.columns.get(column)?.clone() })
            };
            self.key = table.key.iter().map(part).collect::<Option<_>>().unwrap_or_default();
        }
        for (column, data_type) in table.columns.iter().filter(|(column, _)| !table.key.contains(column)) {
            let leaves = match data_type {
                DataType::Struct(fields) if mapping.is_by_rows() => {
                    fields.iter().map(|field| (Some(field.name().as_str()), field.data_type())).collect()
                }
                other => vec![(None, other)],
            };
            for (field, data_type) in leaves {
                if self.find(column, field).is_none() {
                    self.slots.push(Slot::new(mapping, column, field, data_type)?);
                }
            }
        }
        Ok(self)
    }

    pub(crate) fn find(&self, column: &str, field: Option<&str>) -> Option<usize> {
        self.slots.iter().position(|slot| slot.column == column && slot.field.as_deref() == field)
    }

    pub(crate) fn placeholder(&self) -> Option<Column> {
        self.placeholder_family.as_ref().map(|family| Column::new(family, Some("")))
    }

    /// Gives the placeholder a family, unless the table has none at all.
    pub(crate) fn add_placeholder(&mut self, mapping: &Mapping) -> Result<(), String> {
        let mut families = self.slots.iter().map(|slot| &slot.family).chain(mapping.families());
        let none = "a row that has only its key needs a family; set `family`, as in `family: d`";
        self.placeholder_family = Some(self.placeholder_family.as_ref().or(families.next()).ok_or(none)?.clone());
        Ok(())
    }

    /// Every cell that a row may have from us.
    pub(crate) fn cells(&self) -> Vec<Column> {
        self.slots.iter().map(Slot::cell).chain(self.placeholder()).collect()
    }

    /// The families that the table must have.
    pub(crate) fn families<'a>(&'a self, mapping: &'a Mapping) -> BTreeSet<&'a String> {
        self.slots.iter().map(|slot| &slot.family).chain(&self.placeholder_family).chain(mapping.families()).collect()
    }

    /// Those families, as a scan or a delete names them.
    pub(crate) fn whole_families(&self, mapping: &Mapping) -> Vec<Column> {
        self.families(mapping).into_iter().map(|name| Column::new(name, None)).collect()
    }

    /// The columns other than the key, each with the indexes of its slots.
    pub(crate) fn columns(&self) -> Vec<Vec<usize>> {
        let mut columns: Vec<Vec<usize>> = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let is_its_row = |slots: &&mut Vec<usize>| self.slots[slots[0]].column == slot.column;
            match slot.field.as_ref().and_then(|_| columns.iter_mut().find(is_its_row)) {
                Some(slots) => slots.push(index),
                None => columns.push(vec![index]),
            }
        }
        columns
    }

    pub(crate) fn schema(&self) -> Schema {
        let column = |slots: Vec<usize>| {
            let fields = slots
                .iter()
                .map(|&index| Some((self.slots[index].field.clone()?, self.slots[index].data_type.clone())));
            let first = &self.slots[slots[0]];
            let data_type = fields.collect::<Option<Vec<_>>>().map_or_else(|| first.data_type.clone(), types::row);
            Field::new(&first.column, data_type, true)
        };
        let key = self.key.iter().map(|part| Field::new(&part.column, part.data_type.clone(), true));
        Schema::new(key.chain(self.columns().into_iter().map(column)).collect::<Vec<_>>())
    }

    /// Merges another worker's layout into this stored one. The type that was stored first wins. A worker with a
    /// conflicting type gets an outage and reopens, before it has sent any cell of that type.
    pub(crate) fn merge(&mut self, ours: &Self, encoding: Encoding) -> Result<(), Error> {
        let agree = |name: &str, stored: &mut DataType, ours: &DataType| {
            let holds = |wide: &DataType, narrow: &DataType| {
                fit(narrow, wide) == Fit::Widen(wide.clone()) && encoding.widens(narrow, wide)
            };
            if holds(ours, stored) {
                *stored = ours.clone();
            } else if stored != ours && !holds(stored, ours) {
                return Err(Error::unavailable(format!("another worker has made `{name}` {}", types::name(stored))));
            }
            Ok(())
        };
        if self.key.is_empty() {
            self.key.clone_from(&ours.key);
        }
        for (stored, ours) in self.key.iter_mut().zip(&ours.key) {
            agree(&ours.column, &mut stored.data_type, &ours.data_type)?;
        }
        for slot in &ours.slots {
            match self.find(&slot.column, slot.field.as_deref()) {
                Some(index) => agree(&slot.name(), &mut self.slots[index].data_type, &slot.data_type)?,
                None => self.slots.push(slot.clone()),
            }
        }
        match (&self.placeholder_family, &ours.placeholder_family) {
            (Some(stored), Some(ours)) if stored != ours => {
                Err(Error::unavailable(format!("another worker keeps rows without values in the family `{stored}`")))
            }
            (stored, ours) => {
                self.placeholder_family = stored.clone().or(ours.clone());
                Ok(())
            }
        }
    }
}

mod type_name {
    use anabranch_api::types;
    use arrow_schema::DataType;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&types::name(data_type))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        types::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
