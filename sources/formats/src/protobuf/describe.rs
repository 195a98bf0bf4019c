//! A Protobuf schema in Kafka Connect's terms, from which the columns follow.

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};

use super::{
    schema::{Count, Field, Kind, MessageId, Schema, WellKnown},
    wire::Scalar,
};
use crate::{
    columns::{MAX_NODES, Node, Wire, decimal_type},
    fault::Fault,
};

/// A message within a list takes two levels.
const MAX_MESSAGES_DEEP: usize = types::MAX_DEPTH / 2;

struct Walk<'a> {
    schema: &'a Schema,
    /// The messages that are being described, to notice one that holds itself.
    path: Vec<MessageId>,
    visited: usize,
}

impl Schema {
    pub(crate) fn describe_row(&self, message: MessageId) -> Result<Node, Fault> {
        Walk { schema: self, path: Vec::new(), visited: 0 }.row(message)
    }
}

fn of_type(data_type: DataType) -> Node {
    Node { resolved: Some((data_type, Wire::Plain)), ..Node::default() }
}

impl Walk<'_> {
    fn row(&mut self, message: MessageId) -> Result<Node, Fault> {
        self.path.push(message);
        let fields = self.schema.messages[message].fields.iter();
        let fields = fields.map(|field| Ok(Node { field: field.name.clone(), ..self.field(field)? }));
        let fields = fields.collect::<Result<_, Fault>>()?;
        self.path.pop();
        Ok(Node { fields, ..Node::of_kind("struct") })
    }

    fn field(&mut self, field: &Field) -> Result<Node, Fault> {
        self.visited += 1;
        if self.visited > MAX_NODES {
            return Err(Fault::new(format!("its Protobuf schema has more than {MAX_NODES} parts")));
        }
        Ok(match field.count {
            Count::Single => self.value(field, field.kind)?,
            Count::List => Node { items: Some(self.value(field, field.kind)?.into()), ..Node::of_kind("array") },
            Count::Map => {
                let (_, [_, value]) = self.schema.entry(field.kind)?;
                let values = Some(self.value(field, value.kind)?.into());
                Node { keys: Some(Node::of_kind("string").into()), values, ..Node::of_kind("map") }
            }
        })
    }

    /// One value of the field. What no column type holds is described as a string, which keeps its JSON text.
    fn value(&mut self, field: &Field, kind: Kind) -> Result<Node, Fault> {
        let message = match kind {
            Kind::Scalar(scalar) => return Ok(describe_scalar(field, scalar)),
            Kind::Enum(_) => return Ok(Node::of_kind("string")),
            Kind::Message(message) => message,
        };
        let number = |name| field.parameters.get(name).and_then(|text: &String| text.parse::<i32>().ok());
        Ok(match self.schema.messages[message].well_known {
            None if self.path.contains(&message) || self.path.len() >= MAX_MESSAGES_DEEP => Node::of_kind("string"),
            None => self.row(message)?,
            Some(WellKnown::Wrapper) => self.value(field, self.schema.messages[message].fields[0].kind)?,
            Some(WellKnown::Timestamp) => of_type(types::instant(TimeUnit::Microsecond)),
            Some(WellKnown::Date) => of_type(DataType::Date32),
            Some(WellKnown::TimeOfDay) => of_type(types::time(TimeUnit::Nanosecond)),
            // Seconds, of which Protobuf allows twelve digits.
            Some(WellKnown::Duration) => of_type(DataType::Decimal128(21, 9)),
            Some(WellKnown::Decimal { .. }) => match number("scale") {
                Some(scale) => of_type(decimal_type(number("precision").unwrap_or(38), scale)),
                None => Node::of_kind("string"),
            },
            Some(WellKnown::Object | WellKnown::Array | WellKnown::Json) => Node::of_kind("string"),
        })
    }
}

fn describe_scalar(field: &Field, scalar: Scalar) -> Node {
    let parameter = |name| field.parameters.get(name).map(String::as_str);
    let kind = match scalar {
        Scalar::Uint64 | Scalar::Fixed64 => return of_type(DataType::Decimal128(20, 0)),
        Scalar::Int32 | Scalar::Sint32 | Scalar::Sfixed32 => {
            parameter("connect.type").filter(|kind| ["int8", "int16"].contains(kind)).unwrap_or("int32")
        }
        Scalar::Int64 | Scalar::Sint64 | Scalar::Sfixed64 | Scalar::Uint32 | Scalar::Fixed32 => "int64",
        Scalar::Float => "float",
        Scalar::Double => "double",
        Scalar::Bool => "boolean",
        Scalar::Bytes => "bytes",
        _ => "string",
    };
    Node {
        name: parameter("connect.name").map(str::to_owned),
        parameters: field.parameters.clone(),
        ..Node::of_kind(kind)
    }
}
