//! An Avro schema in Kafka Connect's terms, from which the columns follow.

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};
use serde::de::IgnoredAny;

use super::schema::{NodeId, Schema, Shape};
use crate::{
    columns::{MAX_NODES, Node, Wire, decimal_type},
    fault::Fault,
};

struct Walk<'a> {
    schema: &'a Schema,
    /// The nodes that are being described, to notice a type that holds itself.
    path: Vec<NodeId>,
    visited: usize,
}

impl Schema {
    /// `node` is a record, or a union of one and null.
    pub(crate) fn describe_row(&self, node: NodeId) -> Result<Node, Fault> {
        Walk { schema: self, path: Vec::new(), visited: 0 }.describe(node)
    }

    /// The only branch of a union that is not null. `None` if it has several.
    pub(crate) fn optional(&self, node: NodeId) -> Option<NodeId> {
        let Shape::Union(branches) = &self.nodes[node].shape else { return Some(node) };
        let mut branches = branches.iter().filter(|&&branch| !matches!(self.nodes[branch].shape, Shape::Null));
        branches.next().filter(|_| branches.next().is_none()).copied()
    }
}

impl Walk<'_> {
    /// What no column type holds is described as a string, which keeps its JSON text.
    fn describe(&mut self, id: NodeId) -> Result<Node, Fault> {
        self.visited += 1;
        if self.visited > MAX_NODES || self.path.len() > types::MAX_DEPTH + 1 {
            return Err(Fault::new(format!(
                "its Avro schema has more than {MAX_NODES} parts, or nests more than {} levels deep",
                types::MAX_DEPTH
            )));
        }
        let Some(id) = self.schema.optional(id).filter(|id| !self.path.contains(id)) else {
            return Ok(Node::of_kind("string"));
        };
        let node = &self.schema.nodes[id];
        let properties = &self.schema.nodes[id].properties;
        self.path.push(id);
        let mut described = match &node.shape {
            Shape::Boolean => Node::of_kind("boolean"),
            Shape::Int => Node::of_kind(
                properties["connect.type"].as_str().filter(|kind| ["int8", "int16"].contains(kind)).unwrap_or("int32"),
            ),
            Shape::Long => Node::of_kind("int64"),
            Shape::Float => Node::of_kind("float"),
            Shape::Double => Node::of_kind("double"),
            Shape::Bytes | Shape::Fixed(_) => Node::of_kind("bytes"),
            Shape::Null | Shape::String | Shape::Enum(_) | Shape::Union(_) => Node::of_kind("string"),
            Shape::Array(items) => Node { items: Some(self.describe(*items)?.into()), ..Node::of_kind("array") },
            Shape::Map(values) => Node {
                keys: Some(Node::of_kind("string").into()),
                values: Some(self.describe(*values)?.into()),
                ..Node::of_kind("map")
            },
            Shape::Record(fields) => {
                let fields = fields.iter().map(|(name, id)| Ok(Node { field: name.clone(), ..self.describe(*id)? }));
                Node { fields: fields.collect::<Result<_, Fault>>()?, ..Node::of_kind("struct") }
            }
        };
        self.path.pop();
        described.default = (!properties["connect.default"].is_null()).then_some(IgnoredAny);
        if let Some(scale) = node.scale {
            // Kafka Connect's converters say 64 where the database states none.
            let is_unstated = properties["connect.name"].is_string()
                && properties["connect.parameters"]["connect.decimal.precision"].is_null();
            let precision = properties["precision"].as_i64().filter(|_| !is_unstated).unwrap_or(38);
            described.resolved =
                Some((decimal_type(precision.try_into().unwrap_or(0), scale), Wire::Decimal { scale }));
        } else {
            described.name = properties["connect.name"].as_str().map(str::to_owned);
            described.parameters = serde_json::from_value(properties["connect.parameters"].clone()).unwrap_or_default();
            described.resolved = properties["logicalType"].as_str().and_then(|name| logical_type(name, &node.shape));
        }
        Ok(described)
    }
}

/// A logical type that is not listed keeps its physical type, as Avro's specification says.
fn logical_type(name: &str, shape: &Shape) -> Option<(DataType, Wire)> {
    let (kind, unit) = match (name.rsplit_once('-'), shape) {
        (None, Shape::Int) if name == "date" => return Some((DataType::Date32, Wire::Days)),
        (Some((kind, "millis")), Shape::Int | Shape::Long) => (kind, TimeUnit::Millisecond),
        (Some((kind, "micros")), Shape::Long) => (kind, TimeUnit::Microsecond),
        (Some((kind, "nanos")), Shape::Long) => (kind, TimeUnit::Nanosecond),
        _ => return None,
    };
    let data_type = match kind {
        "time" => types::time(unit),
        "timestamp" => types::instant(unit),
        "local-timestamp" => DataType::Timestamp(unit, None),
        _ => return None,
    };
    Some((data_type, Wire::Ticks(unit)))
}
