//! Appends Avro values to one Arrow column.

use super::{
    input::Input,
    schema::{NodeId, Schema, Shape},
};
use crate::{
    columns::{Column, Decimal, Values, Wire},
    fault::Fault,
};

impl Column {
    /// Consumes a value of `node`, which is no union.
    #[inline]
    pub(crate) fn push_avro(&mut self, schema: &Schema, node: NodeId, input: &mut Input<'_>) -> Result<(), Fault> {
        if let Shape::Null = schema.nodes[node].shape {
            self.push_null();
            return Ok(());
        }
        let start = *input;
        if self.push_directly(schema, node, input)? {
            self.nulls.append_non_null();
            return Ok(());
        }
        *input = start;
        self.push_value(&schema.value(node, input, 0)?)
    }

    /// Returns false, with the column as it was, if the value needs a conversion or does not fit.
    #[inline]
    fn push_directly(&mut self, schema: &Schema, node: NodeId, input: &mut Input<'_>) -> Result<bool, Fault> {
        let row = self.len();
        let node = &schema.nodes[node];
        let bytes = |input: &mut _| match node.shape {
            Shape::Fixed(size) => Input::take(input, size),
            _ => Input::bytes(input),
        };
        match (&mut self.values, &node.shape) {
            (Values::Integer(values), Shape::Int | Shape::Long) => {
                match self.reading.count(input.long()?, &self.data_type) {
                    Ok(value) => values.push(value),
                    Err(_) => return Ok(false),
                }
            }
            (Values::Text(values), Shape::String) => values.append_value(input.text()?),
            (Values::Text(values), Shape::Enum(symbols)) => values.append_value(input.symbol(symbols)?),
            (Values::Boolean(values), Shape::Boolean) => values.append(input.boolean()?),
            (Values::Float(values), Shape::Float) => values.push(f32::from_le_bytes(input.array()?)),
            (Values::Double(values), Shape::Double) => values.push(f64::from_le_bytes(input.array()?)),
            (Values::Binary { values, .. }, Shape::Bytes | Shape::Fixed(_)) => values.append_value(bytes(input)?),
            (Values::Decimal { unscaled, precision, scale }, Shape::Bytes | Shape::Fixed(_)) => {
                let (Wire::Decimal { scale: stated }, bytes) = (&self.reading.wire, bytes(input)?) else {
                    return Ok(false);
                };
                match Decimal::from_bytes(bytes, *stated).map(|decimal| decimal.rescale(*precision, *scale)) {
                    Some(Ok(value)) => unscaled.push(value),
                    _ => return Ok(false),
                }
            }
            (Values::List { lengths, elements, .. }, Shape::Array(items)) => {
                lengths.push(input.items(|input| elements.push_member(schema, *items, input))?);
            }
            (Values::Map { lengths, keys, values, .. }, Shape::Map(items)) => lengths.push(input.items(|input| {
                keys.append_value(input.text()?);
                values.push_member(schema, *items, input)
            })?),
            (Values::Row { fields, columns }, Shape::Record(members)) => {
                input.spend(members.len())?;
                for (position, (name, member)) in members.iter().enumerate() {
                    let in_place = fields.get(position).filter(|field| field.name() == name).map(|_| position);
                    let in_place = in_place.filter(|&index| columns[index].len() == row);
                    let index = in_place.map_or_else(|| Self::member_index(fields, columns, name, row), Ok)?;
                    columns[index].push_member(schema, *member, input).map_err(|fault| fault.in_column(name))?;
                }
                columns.iter_mut().filter(|column| column.len() == row).for_each(Self::push_null);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn push_member(&mut self, schema: &Schema, node: NodeId, input: &mut Input<'_>) -> Result<(), Fault> {
        self.push_avro(schema, schema.branch(node, input)?, input)
    }
}
