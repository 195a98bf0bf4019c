//! Reads and writes trees of values through any of Thrift's protocols.

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol, TSetIdentifier,
    TStructIdentifier, TType,
};

use crate::{Error, Result, Struct, Value};

const MAX_DEPTH: usize = 32;

pub(crate) fn write_struct(fields: &Struct, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
    output.write_struct_begin(&TStructIdentifier::new(""))?;
    for (id, value) in &fields.0 {
        output.write_field_begin(&TFieldIdentifier { name: None, field_type: type_of(value), id: Some(*id) })?;
        write_value(value, output)?;
        output.write_field_end()?;
    }
    output.write_field_stop()?;
    output.write_struct_end()
}

fn write_value(value: &Value, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
    match value {
        Value::Bool(flag) => output.write_bool(*flag),
        Value::I8(number) => output.write_i8(*number),
        Value::I16(number) => output.write_i16(*number),
        Value::I32(number) => output.write_i32(*number),
        Value::I64(number) => output.write_i64(*number),
        Value::Double(bits) => output.write_double(f64::from_bits(*bits)),
        Value::Bytes(bytes) => output.write_bytes(bytes),
        Value::Struct(fields) => write_struct(fields, output),
        Value::Map([keys, values], entries) => {
            output.write_map_begin(&TMapIdentifier::new(*keys, *values, entries.len() as i32))?;
            entries.iter().flat_map(|(key, value)| [key, value]).try_for_each(|item| write_value(item, output))?;
            output.write_map_end()
        }
        Value::Set(kind, items) => {
            output.write_set_begin(&TSetIdentifier::new(*kind, items.len() as i32))?;
            items.iter().try_for_each(|item| write_value(item, output))?;
            output.write_set_end()
        }
        Value::List(kind, items) => {
            output.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
            items.iter().try_for_each(|item| write_value(item, output))?;
            output.write_list_end()
        }
    }
}

fn type_of(value: &Value) -> TType {
    match value {
        Value::Bool(_) => TType::Bool,
        Value::I8(_) => TType::I08,
        Value::I16(_) => TType::I16,
        Value::I32(_) => TType::I32,
        Value::I64(_) => TType::I64,
        Value::Double(_) => TType::Double,
        Value::Bytes(_) => TType::String,
        Value::Struct(_) => TType::Struct,
        Value::Map(..) => TType::Map,
        Value::Set(..) => TType::Set,
        Value::List(..) => TType::List,
    }
}

/// Reads one reply. The protocol limits each string, but neither the sum of all values nor the nesting of containers.
pub(crate) struct Reader<'a> {
    pub(crate) input: &'a mut dyn TInputProtocol,
    /// The bytes of memory that the reply may still take.
    pub(crate) budget: usize,
}

impl Reader<'_> {
    pub(crate) fn fields(&mut self, depth: usize) -> Result<Struct> {
        let mut fields = Struct::new();
        self.input.read_struct_begin()?;
        while let TFieldIdentifier { field_type, id: Some(id), .. } = self.input.read_field_begin()?
            && field_type != TType::Stop
        {
            fields.0.push((id, self.value(field_type, depth + 1)?));
            self.input.read_field_end()?;
        }
        self.input.read_struct_end()?;
        Ok(fields)
    }

    fn value(&mut self, kind: TType, depth: usize) -> Result<Value> {
        let value = match kind {
            _ if depth > MAX_DEPTH => return Err(Error::Malformed("it is nested too deeply".into())),
            TType::Bool => Value::Bool(self.input.read_bool()?),
            TType::I08 => Value::I8(self.input.read_i8()?),
            TType::I16 => Value::I16(self.input.read_i16()?),
            TType::I32 => Value::I32(self.input.read_i32()?),
            TType::I64 => Value::I64(self.input.read_i64()?),
            TType::Double => Value::Double(self.input.read_double()?.to_bits()),
            TType::String => Value::Bytes(self.input.read_bytes()?),
            TType::Struct => Value::Struct(self.fields(depth)?),
            TType::Map => {
                let map = self.input.read_map_begin()?;
                // The compact protocol gives an empty map no types.
                let [keys, values] = [map.key_type, map.value_type].map(|kind| kind.unwrap_or(TType::String));
                let entries = (0..map.size).map(|_| Ok((self.value(keys, depth + 1)?, self.value(values, depth + 1)?)));
                let entries = entries.collect::<Result<_>>()?;
                self.input.read_map_end()?;
                Value::Map([keys, values], entries)
            }
            TType::Set => {
                let set = self.input.read_set_begin()?;
                let items = self.items(set.element_type, set.size, depth)?;
                self.input.read_set_end()?;
                Value::Set(set.element_type, items)
            }
            TType::List => {
                let list = self.input.read_list_begin()?;
                let items = self.items(list.element_type, list.size, depth)?;
                self.input.read_list_end()?;
                Value::List(list.element_type, items)
            }
            other => return Err(Error::Malformed(format!("it has a value of the type {other}"))),
        };
        let bytes = size_of::<Value>() + value.bytes().map_or(0, <[u8]>::len);
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| Error::Malformed("it is too large".into()))?;
        Ok(value)
    }

    fn items(&mut self, kind: TType, count: i32, depth: usize) -> Result<Vec<Value>> {
        (0..count).map(|_| self.value(kind, depth + 1)).collect()
    }
}
