//! Finds the fields of a message, and reads them as [`Value`]s.

use std::{borrow::Cow, collections::BTreeMap, ops::RangeInclusive};

use super::{
    schema::{Count, Field, Kind, MessageId, Schema},
    wire::{self, Raw, Scalar, malformed, of_another_type},
};
use crate::{
    fault::Fault,
    value::{Record, Value},
};

/// As in Protobuf's own libraries.
const MAX_DEPTH: usize = 100;
/// Two bytes can stand for a message with any number of defaults. This bounds the bytes that they may become.
const BUDGET_PER_BYTE: usize = 16 << 10;
const BUDGET: RangeInclusive<usize> = 4 << 20..=256 << 20;

/// What is left for the values of one message.
pub(crate) struct Budget {
    bytes: usize,
    depth: usize,
}

impl Budget {
    #[inline]
    pub(crate) fn of(message: &[u8]) -> Self {
        let bytes = message.len().saturating_mul(BUDGET_PER_BYTE).clamp(*BUDGET.start(), *BUDGET.end());
        Self { bytes, depth: MAX_DEPTH }
    }

    #[inline]
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        let left = self.bytes.checked_sub(bytes);
        self.bytes = left.ok_or_else(|| malformed("it stands for far more values than its size allows"))?;
        Ok(())
    }

    /// Text that comes from the schema takes no room in the message, but it does in a column.
    #[inline]
    fn keep<'v>(&mut self, value: Value<'v>) -> Result<Value<'v>, Fault> {
        let content = match &value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        self.spend(size_of::<Value<'_>>() + content).map(|()| value)
    }
}

/// Each occurrence of one field.
#[derive(Clone)]
enum Slot<'a> {
    Empty,
    One([Raw<'a>; 1]),
    Many(Vec<Raw<'a>>),
}

/// What a message has for each field of its type, by position.
pub(crate) struct Fields<'a> {
    pub(crate) message: MessageId,
    slots: Vec<Slot<'a>>,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn at(&self, position: usize) -> &[Raw<'a>] {
        match &self.slots[position] {
            Slot::Empty => &[],
            Slot::One(one) => one,
            Slot::Many(many) => many,
        }
    }
}

impl Schema {
    /// A message may come in several parts, which count as one. A number that its type lacks is passed over.
    #[inline]
    pub(crate) fn scan<'a>(&self, message: MessageId, parts: &[Raw<'a>]) -> Result<Fields<'a>, Fault> {
        let fields = &self.messages[message].fields;
        let oneofs = &self.messages[message].oneofs;
        let mut slots = vec![Slot::Empty; fields.len()];
        let mut expected = 0;
        for part in parts {
            let Raw::Bytes(mut input) = *part else { return Err(of_another_type()) };
            while !input.is_empty() {
                let (number, raw) = wire::field(&mut input)?;
                let in_order = fields.get(expected).filter(|field| field.number == number).map(|_| expected);
                let position = in_order.or_else(|| fields.binary_search_by_key(&number, |field| field.number).ok());
                let Some(position) = position else { continue };
                expected = position + 1;
                match &mut slots[position] {
                    Slot::Many(many) => many.push(raw),
                    Slot::One([first]) => slots[position] = Slot::Many(vec![*first, raw]),
                    Slot::Empty => {
                        let rivals = fields[position].oneof.and_then(|oneof| oneofs.get(oneof));
                        rivals.into_iter().flatten().for_each(|&rival| slots[rival] = Slot::Empty);
                        slots[position] = Slot::One([raw]);
                    }
                }
            }
        }
        Ok(Fields { message, slots })
    }

    /// The values of those fields that are wanted.
    pub(crate) fn record<'v>(
        &'v self,
        fields: &Fields<'v>,
        budget: &mut Budget,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Record<'v>, Fault> {
        let all = self.messages[fields.message].fields.iter().enumerate();
        let read = |(position, field): (usize, &'v Field)| {
            budget.spend(field.name.len())?;
            let value = self.value(field, fields.at(position), budget).map_err(|fault| fault.in_column(&field.name))?;
            Ok((field.name.as_str(), value))
        };
        all.filter(|(_, field)| is_wanted(&field.name)).map(read).collect()
    }

    #[inline]
    pub(crate) fn value<'v>(
        &'v self,
        field: &'v Field,
        raws: &[Raw<'v>],
        budget: &mut Budget,
    ) -> Result<Value<'v>, Fault> {
        match field.count {
            Count::Single if raws.is_empty() => budget.keep(match &field.absent {
                Value::Text(text) => Value::Text(Cow::Borrowed(text)),
                other => other.clone(),
            }),
            Count::Single => self.single(field.kind, raws, budget),
            Count::List => self.list(field.kind, raws, budget),
            Count::Map => self.map(field.kind, raws, budget),
        }
    }

    /// Of a scalar that occurs several times, the last counts.
    #[inline]
    fn single<'v>(&'v self, kind: Kind, raws: &[Raw<'v>], budget: &mut Budget) -> Result<Value<'v>, Fault> {
        let value = match (kind, raws.last()) {
            (Kind::Message(message), _) => return self.message(message, raws, budget),
            (Kind::Scalar(scalar), Some(&raw)) => wire::read(scalar, raw)?,
            (Kind::Enum(symbols), Some(&Raw::Varint(number))) => {
                let number = number as i32;
                Value::Text(self.enums[symbols].get(&number).map_or_else(|| number.to_string().into(), Cow::from))
            }
            _ => return Err(of_another_type()),
        };
        budget.keep(value)
    }

    pub(crate) fn message<'v>(
        &'v self,
        message: MessageId,
        parts: &[Raw<'v>],
        budget: &mut Budget,
    ) -> Result<Value<'v>, Fault> {
        self.within(message, parts, budget, |fields, budget| match self.messages[message].well_known {
            Some(well_known) => well_known.value(self, fields, budget),
            None => self.record(fields, budget, |_| true).map(Value::Record),
        })
    }

    /// Reads the fields of a message that is one level deeper.
    pub(super) fn within<'v, T>(
        &self,
        message: MessageId,
        parts: &[Raw<'v>],
        budget: &mut Budget,
        read: impl FnOnce(&Fields<'v>, &mut Budget) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        budget.spend(size_of::<Value<'_>>())?;
        let too_deep = || malformed(&format!("it nests more than {MAX_DEPTH} levels deep"));
        budget.depth = budget.depth.checked_sub(1).ok_or_else(too_deep)?;
        let value = read(&self.scan(message, parts)?, budget);
        budget.depth += 1;
        value
    }

    /// A writer may pack numbers or not, whatever the schema says.
    fn list<'v>(&'v self, kind: Kind, raws: &[Raw<'v>], budget: &mut Budget) -> Result<Value<'v>, Fault> {
        let packed = match kind {
            Kind::Scalar(Scalar::String | Scalar::Bytes) | Kind::Message(_) => None,
            Kind::Scalar(scalar) => Some(scalar),
            Kind::Enum(_) => Some(Scalar::Int32),
        };
        let mut items = Vec::with_capacity(raws.len());
        for &raw in raws {
            let (Raw::Bytes(mut run), Some(scalar)) = (raw, packed) else {
                items.push(self.single(kind, &[raw], budget)?);
                continue;
            };
            while !run.is_empty() {
                items.push(self.single(kind, &[wire::unpack(scalar, &mut run)?], budget)?);
            }
        }
        budget.keep(Value::List(items))
    }

    fn map<'v>(&'v self, entry: Kind, raws: &[Raw<'v>], budget: &mut Budget) -> Result<Value<'v>, Fault> {
        self.entries(entry, raws, budget, |field, raws, budget| match field.kind {
            // An entry without its value has an empty message.
            Kind::Message(message) => self.message(message, raws, budget),
            _ => self.value(field, raws, budget),
        })
    }

    /// A map's entries have no order in Protobuf, so they are sorted. Of equal keys, the last counts.
    pub(super) fn entries<'v>(
        &'v self,
        entry: Kind,
        raws: &[Raw<'v>],
        budget: &mut Budget,
        read: impl Fn(&'v Field, &[Raw<'v>], &mut Budget) -> Result<Value<'v>, Fault>,
    ) -> Result<Value<'v>, Fault> {
        let (entry, [key, value]) = self.entry(entry)?;
        let mut entries = BTreeMap::new();
        for &raw in raws {
            self.within(entry, &[raw], budget, |fields, budget| {
                let name = match self.value(key, fields.at(0), budget)? {
                    Value::Text(text) => text,
                    Value::Integer(number) => number.to_string().into(),
                    Value::Digits(digits) => digits.into(),
                    Value::Boolean(value) => value.to_string().into(),
                    _ => return Err(of_another_type()),
                };
                entries.insert(name, read(value, fields.at(1), budget)?);
                Ok(())
            })?;
        }
        budget.keep(Value::Record(entries.into_iter().collect()))
    }

    /// The type of a map's entries, with its key and its value.
    pub(super) fn entry(&self, kind: Kind) -> Result<(MessageId, &[Field; 2]), Fault> {
        let entry = match kind {
            Kind::Message(entry) => self.messages[entry].fields[..].try_into().ok().map(|fields| (entry, fields)),
            _ => None,
        };
        entry.ok_or_else(|| Fault::new("its schema has a map whose entries are not a key and a value"))
    }
}
