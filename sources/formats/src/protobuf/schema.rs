//! A compiled schema, laid out for reading messages.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use prost_reflect::{
    Cardinality, DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, MessageDescriptor, Syntax,
    prost_types::FieldDescriptorProto,
};

use super::{
    compile::{FIELD_META, compile, lists_map_entries, written_name},
    wire::{Scalar, indexes},
};
use crate::{fault::Fault, value::Value};

pub(crate) type MessageId = usize;

pub(crate) struct Schema {
    pub(crate) messages: Vec<MessageType>,
    /// The names of each enum's numbers.
    pub(super) enums: Vec<BTreeMap<i32, String>>,
    /// The messages of the registered file itself, in its order.
    outermost: Vec<MessageId>,
}

#[derive(Default)]
pub(crate) struct MessageType {
    /// With its package.
    pub(crate) name: String,
    /// In the order of their numbers.
    pub(crate) fields: Vec<Field>,
    /// The positions of each oneof's fields.
    pub(super) oneofs: Vec<Vec<usize>>,
    pub(super) well_known: Option<WellKnown>,
    /// The messages that are declared within it, as the indexes in a frame count them.
    nested: Vec<MessageId>,
}

pub(crate) struct Field {
    pub(crate) name: String,
    pub(super) number: u32,
    pub(crate) kind: Kind,
    pub(super) count: Count,
    pub(super) oneof: Option<usize>,
    /// The value of a single field that a message leaves out. It is null only if the field has presence.
    pub(crate) absent: Value<'static>,
    /// What Confluent's option `field_meta` says of its type in Kafka Connect.
    pub(super) parameters: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Scalar(Scalar),
    Enum(usize),
    Message(MessageId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    Single,
    List,
    /// Its kind is that of an entry, with a key and a value.
    Map,
}

/// A message that stands for one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WellKnown {
    /// A wrapper that makes its one field nullable. `google.type.Decimal` is one too, around a string.
    Wrapper,
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    /// The positions of its unscaled bytes and of its scale.
    Decimal {
        unscaled: usize,
        scale: usize,
    },
    /// `Struct`, `ListValue` and `Value`, which hold what JSON does.
    Object,
    Array,
    Json,
}

impl WellKnown {
    /// Recognises a type by its name and its fields, since a schema may bring its own definition of such a name.
    fn recognise(name: &str, fields: &[Field]) -> Option<Self> {
        use Scalar::*;
        let scalar = |field: &Field| match (field.kind, field.count) {
            (Kind::Scalar(scalar), Count::Single) => Some(scalar),
            _ => None,
        };
        let scalars: Vec<_> = fields.iter().map(scalar).collect::<Option<_>>().unwrap_or_default();
        let counts = Vec::from_iter(fields.iter().map(|field| field.count));
        Some(match (name.rsplit_once('.')?, &scalars[..], &counts[..]) {
            (("google.protobuf", "Timestamp"), [Int64, Int32], _) => Self::Timestamp,
            (("google.protobuf", "Duration"), [Int64, Int32], _) => Self::Duration,
            (("google.protobuf", "Struct"), _, [Count::Map]) => Self::Object,
            (("google.protobuf", "ListValue"), _, [Count::List]) => Self::Array,
            (("google.protobuf", "Value"), _, [_, _, _, _, _, _]) => Self::Json,
            (("google.protobuf", name), [_], _) if name.ends_with("Value") => Self::Wrapper,
            (("google.type", "Decimal"), [String], _) => Self::Wrapper,
            (("google.type", "Date"), [Int32, Int32, Int32], _) => Self::Date,
            (("google.type", "TimeOfDay"), [Int32, Int32, Int32, Int32], _) => Self::TimeOfDay,
            (("confluent.type", "Decimal"), [Bytes, Uint32, Int32], _) => Self::Decimal { unscaled: 0, scale: 2 },
            // Kafka Connect's converter declares Debezium's type within each message that uses it.
            ((_, "VariableScaleDecimal"), [Int32, Bytes], _) => Self::Decimal { unscaled: 1, scale: 0 },
            _ => return None,
        })
    }
}

impl Schema {
    /// Each reference is the name under which a text is imported, and that text.
    pub(crate) fn parse(text: &str, references: &[(String, String)]) -> Result<Self, String> {
        let file = compile(text, references)?;
        let mut builder = Builder { counts_map_entries: lists_map_entries(text), ..Builder::default() };
        let outermost = file.messages().map(|message| builder.message_id(message)).collect();
        let mut messages = Vec::new();
        while let Some(next) = builder.messages.get(messages.len()).cloned() {
            messages.push(builder.message(&next));
        }
        Ok(Self { messages, enums: builder.enums, outermost })
    }

    /// The message that the indexes in a frame lead to.
    pub(crate) fn message_at(&self, encoded_indexes: &[u8]) -> Result<MessageId, Fault> {
        let mut found = None;
        let mut choices = &self.outermost;
        for index in indexes(encoded_indexes)? {
            found = choices.get(index).copied();
            let Some(message) = found else { break };
            choices = &self.messages[message].nested;
        }
        found.ok_or_else(|| Fault::new("its schema has no message at the indexes that follow its id"))
    }

    /// Whether a field holds a number, a string or the like, and tells a null from a zero.
    pub(crate) fn is_nullable_scalar(&self, field: &Field) -> bool {
        let is_scalar = match field.kind {
            Kind::Message(message) => self.messages[message].well_known == Some(WellKnown::Wrapper),
            _ => true,
        };
        is_scalar && field.count == Count::Single && field.absent == Value::Null
    }
}

/// Numbers the types as it meets them.
#[derive(Default)]
struct Builder {
    messages: Vec<MessageDescriptor>,
    enums: Vec<BTreeMap<i32, String>>,
    /// A message and an enum never share a name.
    ids: HashMap<String, usize>,
    /// Whether the entry types of maps count as nested messages. A producer numbers them as they are in the schema that
    /// it registered.
    counts_map_entries: bool,
}

impl Builder {
    fn message_id(&mut self, message: MessageDescriptor) -> MessageId {
        *self.ids.entry(message.full_name().to_owned()).or_insert_with(|| {
            self.messages.push(message);
            self.messages.len() - 1
        })
    }

    fn enum_id(&mut self, symbols: &EnumDescriptor) -> usize {
        *self.ids.entry(symbols.full_name().to_owned()).or_insert_with(|| {
            // Of several names for one number, the first counts.
            let names = symbols.enum_descriptor_proto().value.iter().rev();
            self.enums.push(names.map(|symbol| (symbol.number(), symbol.name().to_owned())).collect());
            self.enums.len() - 1
        })
    }

    fn message(&mut self, message: &MessageDescriptor) -> MessageType {
        let mut fields = Vec::from_iter(message.fields().map(|field| self.field(&field)));
        fields.extend(message.extensions().map(|extension| self.extension(&extension)));
        fields.sort_by_key(|field| field.number);
        let mut oneofs = vec![Vec::new(); message.oneofs().len()];
        for (position, field) in fields.iter().enumerate() {
            field.oneof.and_then(|oneof| oneofs.get_mut(oneof)).into_iter().for_each(|members| members.push(position));
        }
        let counts_map_entries = self.counts_map_entries;
        let nested = message.child_messages().filter(|child| counts_map_entries || !child.is_map_entry());
        MessageType {
            name: message.full_name().to_owned(),
            well_known: WellKnown::recognise(message.full_name(), &fields),
            nested: nested.map(|child| self.message_id(child)).collect(),
            fields,
            oneofs,
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        let stated = field.field_descriptor_proto();
        let kind = self.kind(field.kind(), stated);
        let is_in_oneof = field.containing_oneof().is_some();
        let has_default = stated.default_value.is_some() && field.parent_file().syntax() == Syntax::Proto2;
        let is_never_null =
            !is_in_oneof && (!field.supports_presence() || field.parent_message().is_map_entry() || has_default);
        let count = match field.cardinality() {
            Cardinality::Repeated if field.is_map() => Count::Map,
            Cardinality::Repeated => Count::List,
            _ => Count::Single,
        };
        Field {
            name: written_name(field.name(), field.number()).to_owned(),
            number: field.number(),
            kind,
            count,
            oneof: stated.oneof_index.filter(|_| !stated.proto3_optional()).map(|index| index as usize),
            absent: if is_never_null { self.constant(field.default_value(), kind) } else { Value::Null },
            parameters: parameters(&field.options()).unwrap_or_default(),
        }
    }

    fn extension(&mut self, extension: &ExtensionDescriptor) -> Field {
        let kind = self.kind(extension.kind(), extension.field_descriptor_proto());
        let has_default = extension.field_descriptor_proto().default_value.is_some();
        Field {
            name: extension.full_name().to_owned(),
            number: extension.number(),
            kind,
            count: if extension.cardinality() == Cardinality::Repeated { Count::List } else { Count::Single },
            oneof: None,
            absent: if has_default { self.constant(extension.default_value(), kind) } else { Value::Null },
            parameters: BTreeMap::new(),
        }
    }

    fn kind(&mut self, resolved: prost_reflect::Kind, stated: &FieldDescriptorProto) -> Kind {
        match resolved {
            prost_reflect::Kind::Message(message) => Kind::Message(self.message_id(message)),
            prost_reflect::Kind::Enum(symbols) => Kind::Enum(self.enum_id(&symbols)),
            _ => Kind::Scalar(stated.r#type()),
        }
    }

    /// Null for what is not a single scalar or symbol.
    fn constant(&self, value: prost_reflect::Value, kind: Kind) -> Value<'static> {
        use prost_reflect::Value as Stated;
        match (value, kind) {
            (Stated::Bool(value), _) => Value::Boolean(value),
            (Stated::I32(value), _) => Value::Integer(value.into()),
            (Stated::I64(value), _) => Value::Integer(value),
            (Stated::U32(value), _) => Value::Integer(value.into()),
            (Stated::U64(value), _) => super::wire::unsigned(value),
            (Stated::F32(value), _) => Value::Float(value),
            (Stated::F64(value), _) => Value::Double(value),
            (Stated::String(text), _) => Value::Text(text.into()),
            (Stated::Bytes(bytes), _) => Value::Bytes(bytes.to_vec().into()),
            (Stated::EnumNumber(number), Kind::Enum(id)) => {
                self.enums[id].get(&number).map_or(Value::Null, |name| Value::Text(name.clone().into()))
            }
            _ => Value::Null,
        }
    }
}

fn parameters(options: &DynamicMessage) -> Option<BTreeMap<String, String>> {
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == FIELD_META)?;
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let entries = parameters.as_map()?.iter();
    entries.map(|(name, value)| Some((name.as_str()?.to_owned(), value.as_str()?.to_owned()))).collect()
}
