//! What the binlog says of a table before its rows.

use crate::{Error, Result, input::Input};

pub const BINARY_COLLATION: u16 = 63;

#[derive(Debug)]
pub struct TableMap {
    /// Without `binlog_row_metadata=FULL`, the columns have no names and no labels.
    pub has_full_metadata: bool,
    pub columns: Vec<Column>,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub column_type: ColumnType,
    pub is_unsigned: bool,
    /// That of a string, or of the labels.
    pub collation: u16,
    /// Those of an enum or a set.
    pub labels: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Integer {
        bytes: u8,
    },
    Year,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Date,
    /// These three have this many digits after the second.
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// `char` or `binary`. The binlog leaves their padding out.
    Fixed {
        max_bytes: u16,
    },
    /// `varchar`, `varbinary`, `text` or `blob`.
    Variable {
        length_bytes: u8,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    Json {
        length_bytes: u8,
    },
    /// A geometry or a vector.
    Opaque {
        length_bytes: u8,
    },
}

impl ColumnType {
    fn parse(code: u8, metadata: &mut Input<'_>) -> Option<Self> {
        let mut within = |min: u8, max: u8| metadata.byte().filter(|value| (min..=max).contains(value));
        Some(match code {
            1 => Self::Integer { bytes: 1 },
            2 => Self::Integer { bytes: 2 },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            13 => Self::Year,
            4 => within(4, 4).map(|_| Self::Float)?,
            5 => within(8, 8).map(|_| Self::Double)?,
            246 => {
                let precision = within(1, 65)?;
                Self::Decimal { precision, scale: within(0, precision)? }
            }
            16 => Self::Bit { bits: Some(within(0, 7)? + 8 * within(0, 8)?).filter(|bits| *bits <= 64)? },
            10 | 14 => Self::Date,
            17 => Self::Timestamp { digits: within(0, 6)? },
            18 => Self::DateTime { digits: within(0, 6)? },
            19 => Self::Time { digits: within(0, 6)? },
            15 => Self::Variable { length_bytes: if metadata.little_endian(2)? < 256 { 1 } else { 2 } },
            252 => Self::Variable { length_bytes: within(1, 4)? },
            245 => Self::Json { length_bytes: within(1, 4)? },
            242 | 255 => Self::Opaque { length_bytes: within(1, 4)? },
            254 => match within(0, 255)? {
                247 => Self::Enum { bytes: within(1, 2)? },
                248 => Self::Set { bytes: within(1, 8)? },
                // Two bits of the real type are flipped to hold the top of the length.
                real => Self::Fixed { max_bytes: u16::from(!real & 0x30) << 4 | u16::from(within(0, 255)?) },
            },
            _ => return None,
        })
    }

    fn has_sign(self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Year | Self::Float | Self::Double | Self::Decimal { .. })
    }
}

impl TableMap {
    /// Reads only the names of the database and the table, which never fails for an unknown type.
    pub fn name(definition: &[u8]) -> Result<(&str, &str)> {
        names(&mut Input(definition)).ok_or_else(|| Error::malformed("a table's name"))
    }

    pub fn parse(definition: &[u8]) -> Result<Self> {
        Self::read(Input(definition)).ok_or_else(|| Error::malformed("a table's columns"))
    }

    fn read(mut input: Input<'_>) -> Option<Self> {
        names(&mut input)?;
        let codes = input.packed_bytes()?;
        let mut metadata = Input(input.packed_bytes()?);
        let _nullable = input.take(codes.len().div_ceil(8))?;
        let column = |&code: &u8| {
            let column_type = ColumnType::parse(code, &mut metadata)?;
            let (name, is_unsigned, labels) = Default::default();
            Some(Column { name, column_type, is_unsigned, collation: BINARY_COLLATION, labels })
        };
        let mut map = Self { has_full_metadata: false, columns: codes.iter().map(column).collect::<Option<_>>()? };
        while let Some(field) = input.byte() {
            map.apply(field, Input(input.packed_bytes()?), codes)?;
        }
        Some(map)
    }

    /// Each optional field has an item for each column of some types.
    fn apply(&mut self, field: u8, value: Input<'_>, codes: &[u8]) -> Option<()> {
        use ColumnType::*;
        const VECTOR: u8 = 242;
        let is_listed = |column: &Column, code: u8| match field {
            1 => column.column_type.has_sign(),
            2 | 3 => matches!(column.column_type, Fixed { .. } | Variable { .. }) || code == VECTOR,
            5 => matches!(column.column_type, Set { .. }),
            6 => matches!(column.column_type, Enum { .. }),
            10 | 11 => matches!(column.column_type, Enum { .. } | Set { .. }),
            _ => true,
        };
        let listed = self.columns.iter_mut().zip(codes).filter(|(column, code)| is_listed(column, **code));
        let mut columns: Vec<_> = listed.map(|(column, _)| column).collect();
        let collation = |input: &mut Input<'_>| u16::try_from(input.packed()?).ok();
        match field {
            1 => {
                for (index, column) in columns.iter_mut().enumerate() {
                    column.is_unsigned = value.0.get(index / 8)? & (0x80 >> (index % 8)) != 0;
                }
            }
            // The usual collation, and then the exceptions.
            2 | 10 => {
                let mut value = value;
                let usual = collation(&mut value)?;
                columns.iter_mut().for_each(|column| column.collation = usual);
                for (index, collation) in value.all(|pair| pair.packed().zip(collation(pair)))? {
                    columns.get_mut(index)?.collation = collation;
                }
            }
            3 | 11 => assign(columns, value.all(collation)?, |column, collation| column.collation = collation)?,
            4 => {
                let names = value.all(|names| String::from_utf8(names.packed_bytes()?.to_vec()).ok())?;
                assign(columns, names, |column, name| column.name = name)?;
                self.has_full_metadata = true;
            }
            5 | 6 => {
                let lists =
                    value.all(|list| (0..list.packed()?).map(|_| Some(list.packed_bytes()?.to_vec())).collect());
                assign(columns, lists?, |column, labels| column.labels = labels)?;
            }
            _ => {}
        }
        Some(())
    }
}

fn assign<T>(columns: Vec<&mut Column>, items: Vec<T>, set: impl Fn(&mut Column, T)) -> Option<()> {
    (columns.len() == items.len()).then(|| columns.into_iter().zip(items).for_each(|(column, item)| set(column, item)))
}

fn names<'a>(input: &mut Input<'a>) -> Option<(&'a str, &'a str)> {
    let mut name = || {
        let name = input.packed_bytes()?;
        input.byte()?;
        str::from_utf8(name).ok()
    };
    name().zip(name())
}
