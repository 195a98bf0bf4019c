//! One record of a batch.

use crate::{error::Damage, wire::Input};

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub offset: u64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// The error is the size of a record that is too long to be held.
    pub contents: Result<Contents<'a>, usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Contents<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    headers: Input<'a>,
}

#[derive(Debug, Clone, Copy)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Contents<'a> {
    /// `input` is the rest of a record, from its key on.
    #[inline]
    pub(crate) fn parse(mut input: Input<'a>) -> Result<Self, Damage> {
        let key = input.nullable_bytes()?;
        let value = input.nullable_bytes()?;
        let header_count = input.varint()?;
        let headers = input;
        for _ in 0..header_count {
            Header::parse(&mut input)?;
        }
        Ok(Self { key, value, headers })
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || if rest.0.is_empty() { None } else { Header::parse(&mut rest).ok() })
    }
}

impl<'a> Header<'a> {
    fn parse(input: &mut Input<'a>) -> Result<Self, Damage> {
        let name = input.nullable_bytes()?.unwrap_or_default();
        Ok(Self { name, value: input.nullable_bytes()? })
    }
}
