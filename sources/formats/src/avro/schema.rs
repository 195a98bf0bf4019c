//! A writer's schema, with the properties in which Debezium states its logical types.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::input::{Input, malformed};
use crate::fault::Fault;

/// An index into [`Schema::nodes`]. Named types can refer to themselves, so the nodes are no tree.
pub(crate) type NodeId = usize;
pub(crate) type Fields = [(String, NodeId)];

/// The same limit as the JSON parser has.
const MAX_NESTING: usize = 200;

#[derive(Debug)]
pub(crate) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Record(Vec<(String, NodeId)>),
    Union(Vec<NodeId>),
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) shape: Shape,
    /// The scale, if the type is a decimal.
    pub(super) scale: Option<i32>,
    /// The properties of the type that state a logical type.
    pub(super) properties: Value,
}

#[derive(Debug, Default)]
pub(crate) struct Schema {
    pub(crate) nodes: Vec<Node>,
    pub(crate) root: NodeId,
    /// The full name of the root, if it has one.
    pub(crate) name: String,
    names: BTreeMap<String, NodeId>,
}

impl Schema {
    /// Each text may use the names that those before it define. The last is the schema itself.
    pub(crate) fn parse(texts: &[String]) -> Result<Self, String> {
        let mut schema = Self::default();
        for text in texts {
            schema.root = schema.add(&serde_json::from_str(text).map_err(|cause| cause.to_string())?, "")?;
        }
        let root = schema.names.iter().find(|(_, node)| **node == schema.root);
        schema.name = root.map(|(name, _)| name.clone()).unwrap_or_default();
        Ok(schema)
    }

    fn push(&mut self, shape: Shape) -> NodeId {
        self.nodes.push(Node { shape, scale: None, properties: Value::Null });
        self.nodes.len() - 1
    }

    fn add(&mut self, definition: &Value, namespace: &str) -> Result<NodeId, String> {
        let shape = match definition {
            Value::Object(object) => return self.add_object(object, namespace),
            Value::Array(branches) if branches.iter().any(Value::is_array) => {
                return Err("a union holds a union".into());
            }
            Value::Array(branches) => {
                let branches: Vec<_> = branches.iter().map(|b| self.add(b, namespace)).collect::<Result<_, _>>()?;
                Shape::Union(branches)
            }
            Value::String(name) => match name.as_str() {
                "null" => Shape::Null,
                "boolean" => Shape::Boolean,
                "int" => Shape::Int,
                "long" => Shape::Long,
                "float" => Shape::Float,
                "double" => Shape::Double,
                "bytes" => Shape::Bytes,
                "string" => Shape::String,
                _ => {
                    let named = self.names.get(&format!("{namespace}.{name}")).or_else(|| self.names.get(name));
                    return named.copied().ok_or_else(|| format!("the type {name:?} is not defined"));
                }
            },
            other => return Err(format!("{other} is not a type")),
        };
        Ok(self.push(shape))
    }

    fn add_object(&mut self, object: &Map<String, Value>, namespace: &str) -> Result<NodeId, String> {
        let get = |name: &str| object.get(name).unwrap_or(&Value::Null);
        let first_new = self.nodes.len();
        let node = match get("type").as_str().ok_or("a type has no `type`")? {
            "array" => self.add(get("items"), namespace).map(|items| self.push(Shape::Array(items)))?,
            "map" => self.add(get("values"), namespace).map(|values| self.push(Shape::Map(values)))?,
            kind @ ("record" | "error" | "enum" | "fixed") => self.add_named(kind, object, namespace)?,
            _ => self.add(get("type"), namespace)?,
        };
        if node >= first_new {
            let names =
                ["logicalType", "precision", "connect.name", "connect.type", "connect.parameters", "connect.default"];
            let node = &mut self.nodes[node];
            node.properties = names.into_iter().map(|name| (name, get(name).clone())).collect();
            if get("logicalType") == "decimal" && matches!(node.shape, Shape::Bytes | Shape::Fixed(_)) {
                let scale = if get("scale").is_null() { Some(0) } else { get("scale").as_i64() };
                node.scale = Some(scale.and_then(|scale| scale.try_into().ok()).ok_or("a decimal has a bad scale")?);
            }
        }
        Ok(node)
    }

    fn add_named(&mut self, kind: &str, object: &Map<String, Value>, namespace: &str) -> Result<NodeId, String> {
        let get = |name: &str| object.get(name).unwrap_or(&Value::Null);
        let name = get("name").as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let (namespace, name) = name.rsplit_once('.').unwrap_or((get("namespace").as_str().unwrap_or(namespace), name));
        let lacks = |part| format!("the {kind} {name:?} has no valid `{part}`");
        // The name is registered first, since the fields may refer to it.
        let node = self.push(Shape::Null);
        self.names.insert(if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }, node);
        self.nodes[node].shape = match kind {
            "fixed" => Shape::Fixed(get("size").as_u64().ok_or_else(|| lacks("size"))? as usize),
            "enum" => Shape::Enum(serde_json::from_value(get("symbols").clone()).map_err(|_| lacks("symbols"))?),
            _ => {
                let fields = get("fields").as_array().ok_or_else(|| lacks("fields"))?.iter().map(|field| {
                    let name = field["name"].as_str().ok_or_else(|| lacks("fields"))?;
                    Ok((name.to_owned(), self.add(&field["type"], namespace)?))
                });
                Shape::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(node)
    }

    /// The branch that the input takes, if `node` is a union.
    #[inline]
    pub(crate) fn branch(&self, node: NodeId, input: &mut Input<'_>) -> Result<NodeId, Fault> {
        match &self.nodes[node].shape {
            Shape::Union(branches) => input.choice(branches).copied(),
            _ => Ok(node),
        }
    }

    /// The fields of the record that comes next, or `None` if a null does.
    #[inline]
    pub(crate) fn record(&self, node: NodeId, input: &mut Input<'_>) -> Result<Option<&Fields>, Fault> {
        match &self.nodes[self.branch(node, input)?].shape {
            Shape::Null => Ok(None),
            Shape::Record(fields) => Ok(Some(fields)),
            _ => Err(Fault::new("its Avro schema is not that of a record")),
        }
    }

    /// Skips a value.
    #[inline]
    pub(crate) fn skip(&self, node: NodeId, input: &mut Input<'_>, depth: usize) -> Result<(), Fault> {
        match &self.nodes[self.branch(node, input)?].shape {
            Shape::Null => Ok(()),
            Shape::Int | Shape::Long | Shape::Enum(_) => input.long().map(drop),
            Shape::Bytes | Shape::String => input.bytes().map(drop),
            Shape::Boolean => input.take(1).map(drop),
            Shape::Float => input.take(4).map(drop),
            Shape::Double => input.take(8).map(drop),
            Shape::Fixed(size) => input.take(*size).map(drop),
            nested => self.skip_nested(nested, input, deeper(depth)?),
        }
    }

    fn skip_nested(&self, shape: &Shape, input: &mut Input<'_>, depth: usize) -> Result<(), Fault> {
        match shape {
            Shape::Array(items) => input.items(|input| self.skip(*items, input, depth)).map(drop),
            Shape::Map(values) => {
                input.items(|input| input.bytes().and_then(|_| self.skip(*values, input, depth))).map(drop)
            }
            Shape::Record(fields) => {
                input.spend(fields.len())?;
                fields.iter().try_for_each(|(_, node)| self.skip(*node, input, depth))
            }
            _ => Err(malformed("a union holds a union")),
        }
    }
}

pub(super) fn deeper(depth: usize) -> Result<usize, Fault> {
    if depth < MAX_NESTING {
        Ok(depth + 1)
    } else {
        Err(malformed(&format!("it nests more than {MAX_NESTING} levels deep")))
    }
}
