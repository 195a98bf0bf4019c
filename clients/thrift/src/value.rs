//! A Thrift value as a tree, so that what was read can be changed and written back whole.

use std::collections::BTreeMap;

use thrift::protocol::TType;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    /// The bits of a double.
    Double(u64),
    /// A string or a binary, which Thrift encodes alike.
    Bytes(Vec<u8>),
    Struct(Struct),
    /// The types of the keys and of the values, and the entries.
    Map([TType; 2], Vec<(Value, Value)>),
    Set(TType, Vec<Value>),
    List(TType, Vec<Value>),
}

/// Fields by their ids. A field that is missing, or of another type than is asked for, reads as empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Struct(pub(crate) Vec<(i16, Value)>);

impl Value {
    /// A list of strings or binaries.
    pub fn strings(items: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::List(TType::String, items.into_iter().map(|item| Self::Bytes(item.into())).collect())
    }

    /// A map between strings or binaries.
    pub fn string_map<K: Into<Vec<u8>>, V: Into<Vec<u8>>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (Self::Bytes(key.into()), Self::Bytes(value.into())));
        Self::Map([TType::String; 2], entries.collect())
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes().unwrap_or_default()).into_owned()
    }

    pub fn fields(&self) -> &Struct {
        static EMPTY: Struct = Struct::new();
        if let Self::Struct(fields) = self { fields } else { &EMPTY }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<i16> for Value {
    fn from(value: i16) -> Self {
        Self::I16(value)
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::I32(value)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::I64(value)
    }
}

impl From<Vec<Struct>> for Value {
    fn from(items: Vec<Struct>) -> Self {
        Self::List(TType::Struct, items.into_iter().map(Self::Struct).collect())
    }
}

impl From<Struct> for Value {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Value {
    fn from(bytes: &T) -> Self {
        Self::Bytes(bytes.as_ref().to_vec())
    }
}

impl Struct {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets a field, in place of any that has this id.
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.retain(|(other, _)| *other != id);
        self.0.push((id, value.into()));
        self
    }

    pub fn get(&self, id: i16) -> Option<&Value> {
        self.0.iter().find(|(other, _)| *other == id).map(|(_, value)| value)
    }

    pub fn integer(&self, id: i16) -> Option<i64> {
        match *self.get(id)? {
            Value::I32(number) => Some(number.into()),
            Value::I64(number) => Some(number),
            _ => None,
        }
    }

    pub fn bytes(&self, id: i16) -> Option<&[u8]> {
        self.get(id)?.bytes()
    }

    pub fn text(&self, id: i16) -> String {
        self.get(id).map(Value::text).unwrap_or_default()
    }

    /// A copy of a field that is a struct.
    pub fn child(&self, id: i16) -> Self {
        self.get(id).map(Value::fields).cloned().unwrap_or_default()
    }

    pub fn items(&self, id: i16) -> &[Value] {
        if let Some(Value::List(_, items) | Value::Set(_, items)) = self.get(id) { items } else { &[] }
    }

    pub fn entries(&self, id: i16) -> &[(Value, Value)] {
        if let Some(Value::Map(_, entries)) = self.get(id) { entries } else { &[] }
    }

    pub fn text_map(&self, id: i16) -> BTreeMap<String, String> {
        self.entries(id).iter().map(|(key, value)| (key.text(), value.text())).collect()
    }
}
