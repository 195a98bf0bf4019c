//! Reads an Avro datum as a [`Value`].

use super::{
    input::{Input, malformed},
    schema::{Fields, NodeId, Schema, Shape, deeper},
};
use crate::{
    columns::bytes_to_text,
    fault::Fault,
    value::{Record, Value},
};

impl Schema {
    pub(crate) fn value<'v, 'i: 'v>(
        &'v self,
        node: NodeId,
        input: &mut Input<'i>,
        depth: usize,
    ) -> Result<Value<'v>, Fault> {
        let node = &self.nodes[self.branch(node, input)?];
        Ok(match &node.shape {
            Shape::Null => Value::Null,
            Shape::Boolean => Value::Boolean(input.boolean()?),
            Shape::Int | Shape::Long => Value::Integer(input.long()?),
            Shape::Float => Value::Float(f32::from_le_bytes(input.array()?)),
            Shape::Double => Value::Double(f64::from_le_bytes(input.array()?)),
            Shape::String => Value::Text(input.text()?.into()),
            Shape::Enum(symbols) => Value::Text(input.symbol(symbols)?.into()),
            Shape::Bytes | Shape::Fixed(_) => {
                let bytes = if let Shape::Fixed(size) = node.shape { input.take(size)? } else { input.bytes()? };
                let Some(scale) = node.scale else { return Ok(Value::Bytes(bytes.into())) };
                input.spend(scale.unsigned_abs() as usize)?;
                Value::Digits(bytes_to_text(bytes, scale).map_err(Fault::new)?)
            }
            Shape::Array(items) => {
                let mut list = Vec::new();
                input.items(|input| self.member(*items, input, depth).map(|item| list.push(item)))?;
                Value::List(list)
            }
            Shape::Map(values) => {
                let mut fields = Vec::new();
                input.items(|input| {
                    let name = input.text()?;
                    self.member(*values, input, depth).map(|value| fields.push((name.into(), value)))
                })?;
                Value::Record(Record { fields })
            }
            Shape::Record(fields) => Value::Record(self.members(fields, input, depth)?),
            Shape::Union(_) => return Err(malformed("a union holds a union")),
        })
    }

    /// The values of a record's fields.
    pub(crate) fn members<'v, 'i: 'v>(
        &'v self,
        fields: &'v Fields,
        input: &mut Input<'i>,
        depth: usize,
    ) -> Result<Record<'v>, Fault> {
        let read = |(name, node): &'v (String, NodeId)| {
            input.spend(name.len())?;
            Ok((name.as_str(), self.member(*node, input, depth)?))
        };
        fields.iter().map(read).collect()
    }

    fn member<'v, 'i: 'v>(&'v self, node: NodeId, input: &mut Input<'i>, depth: usize) -> Result<Value<'v>, Fault> {
        // A null takes no bytes in the message, but it takes memory here.
        input.spend(size_of::<Value<'_>>())?;
        self.value(node, input, deeper(depth)?)
    }
}
