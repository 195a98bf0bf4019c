//! PostgreSQL's types, and the column types that hold all their values.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use anabranch_api::{Result, types};
use anabranch_database::list;
use arrow_schema::{DataType, TimeUnit};
use serde::Deserialize;
use twox_hash::XxHash64;

use crate::server::Server;

const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const OID: u32 = 26;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const VARCHAR: u32 = 1043;
const DATE: u32 = 1082;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const NUMERIC: u32 = 1700;

/// The types that have been asked for, and all that they are made of.
#[derive(Default)]
pub(crate) struct Types(BTreeMap<u32, Type>);

#[derive(Deserialize)]
struct Type {
    id: u32,
    /// For a domain: the type that it restricts, with that type's modifier and dimensions.
    base: Option<u32>,
    modifier: i32,
    dimensions: u32,
    element: Option<u32>,
    has_commas: bool,
    /// The types of a composite's fields, or of a range's bounds.
    members: Vec<u32>,
    /// The labels of an enum, each with its id, which a rename keeps.
    labels: Option<Vec<(u32, String)>>,
}

impl Types {
    /// Adds those of `ids` that are not known. A type that has been dropped stays unknown, and counts as text.
    pub(crate) async fn load(&mut self, server: &Server, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        let mut wanted = BTreeSet::from_iter(ids);
        loop {
            wanted.retain(|id| !self.0.contains_key(id));
            if wanted.is_empty() {
                return Ok(());
            }
            let query = format!(
                "SELECT t.oid::int8 AS id, nullif(t.typbasetype, 0)::int8 AS base, t.typtypmod AS modifier,
                    t.typndims AS dimensions, t.typdelim = ',' AS has_commas,
                    CASE WHEN t.typinput = 'array_in'::regproc THEN t.typelem::int8 END AS element,
                    ARRAY(SELECT atttypid::int8 FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 ORDER BY attnum)
                        || ARRAY(SELECT rngsubtype::int8 FROM pg_range WHERE rngtypid = t.oid) AS members,
                    (SELECT json_agg(json_build_array(oid::int8, enumlabel) ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid)
                        AS labels
                FROM pg_type t WHERE t.oid IN ({})",
                list(&wanted)
            );
            let found: Vec<Type> = server.select(&query).await?;
            wanted = found.iter().flat_map(Type::parts).collect();
            self.0.extend(found.into_iter().map(|found| (found.id, found)));
        }
    }

    /// A type whose values no other column type holds exactly is kept as its text.
    pub(crate) fn data_type(&self, id: u32, modifier: i32, dimensions: u32) -> DataType {
        match (id, self.0.get(&id)) {
            (BOOL, _) => DataType::Boolean,
            (BYTEA, _) => DataType::Binary,
            (INT2, _) => DataType::Int16,
            (INT4, _) => DataType::Int32,
            (INT8 | OID, _) => DataType::Int64,
            (FLOAT4, _) => DataType::Float32,
            (FLOAT8, _) => DataType::Float64,
            (DATE, _) => DataType::Date32,
            (TIME, _) => types::time(TimeUnit::Microsecond),
            (TIMESTAMP, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (TIMESTAMPTZ, _) => types::instant(TimeUnit::Microsecond),
            (NUMERIC, _) => decimal(modifier).unwrap_or(DataType::Utf8),
            (_, Some(domain @ Type { base: Some(base), .. })) => {
                self.data_type(*base, domain.modifier, domain.dimensions)
            }
            (_, Some(Type { element: Some(element), has_commas: true, .. })) if dimensions <= 1 => {
                match self.data_type(*element, modifier, 0) {
                    DataType::List(_) => DataType::Utf8,
                    element => types::list(element),
                }
            }
            _ => DataType::Utf8,
        }
    }

    /// The labels of an enum or of a domain over one, each with its id.
    pub(crate) fn labels(&self, id: u32) -> Option<&[(u32, String)]> {
        let found = self.0.get(&id)?;
        found.base.map_or(found.labels.as_deref(), |base| self.labels(base))
    }

    /// The id of an enum's newest label. Within an array or a composite the log's values are not checked against the
    /// labels, so there all of them count.
    pub(crate) fn newest_label(&self, id: u32) -> u32 {
        self.labels(id).map_or(u32::MAX, |labels| labels.iter().map(|(id, _)| *id).max().unwrap_or(0))
    }

    /// A digest of all that decides the text of a stored value. Labels that are newer than `newest_label` do not count,
    /// since adding one changes no row.
    pub(crate) fn digest(&self, id: u32, newest_label: u32) -> u64 {
        let mut hasher = XxHash64::default();
        for found in self.within(id) {
            // The two have the same values, and a change between them is common.
            let id = if found.id == VARCHAR { TEXT } else { found.id };
            [id].iter().chain(&found.members).for_each(|id| hasher.write(&id.to_le_bytes()));
            for (_, label) in found.labels.iter().flatten().filter(|(id, _)| *id <= newest_label) {
                hasher.write(label.as_bytes());
                hasher.write(&[0]);
            }
        }
        hasher.finish()
    }

    /// The type, and all that it is made of.
    fn within(&self, id: u32) -> Vec<&Type> {
        let mut found = Vec::from_iter(self.0.get(&id));
        let mut next = 0;
        while let Some(&outer) = found.get(next) {
            for inner in outer.parts().filter_map(|id| self.0.get(&id)) {
                if found.iter().all(|other| other.id != inner.id) {
                    found.push(inner);
                }
            }
            next += 1;
        }
        found
    }
}

impl Type {
    fn parts(&self) -> impl Iterator<Item = u32> {
        self.base.iter().chain(&self.element).chain(&self.members).copied()
    }
}

/// The modifier of a `numeric` is 4 more than its precision in the upper half and its scale in the lower half.
fn decimal(modifier: i32) -> Option<DataType> {
    let packed = u32::try_from(modifier.checked_sub(4)?).ok()?;
    let (precision, scale) = (packed >> 16, packed & 0xffff);
    (precision <= 38 && scale <= precision).then_some(DataType::Decimal128(precision as u8, scale as i8))
}
