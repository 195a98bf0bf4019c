//! Takes the protocol's integers and strings from the front of a slice. `None` means that it is too short.

#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(crate) fn little_endian(&mut self, len: usize) -> Option<u64> {
        Some(self.take(len)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[inline]
    pub(crate) fn big_endian(&mut self, len: usize) -> Option<u64> {
        Some(self.take(len)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// A signed integer of 1 to 8 bytes, in little-endian order.
    #[inline]
    pub(crate) fn signed(&mut self, len: usize) -> Option<i64> {
        let unused_bits = 64 - 8 * len as u32;
        Some((self.little_endian(len)? << unused_bits).cast_signed() >> unused_bits)
    }

    /// A length-encoded integer.
    #[inline]
    pub(crate) fn packed(&mut self) -> Option<usize> {
        let value = match self.byte()? {
            small @ ..=0xfa => small.into(),
            0xfc => self.little_endian(2)?,
            0xfd => self.little_endian(3)?,
            0xfe => self.little_endian(8)?,
            _ => return None,
        };
        value.try_into().ok()
    }

    #[inline]
    pub(crate) fn packed_bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.packed()?;
        self.take(len)
    }

    /// Bytes after a length that takes `width` bytes.
    #[inline]
    pub(crate) fn counted_bytes(&mut self, width: usize) -> Option<&'a [u8]> {
        let len = self.little_endian(width)?;
        self.take(len.try_into().ok()?)
    }

    pub(crate) fn until_zero(&mut self) -> Option<&'a [u8]> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0)?);
        self.byte()?;
        text
    }

    /// Reads items until nothing is left.
    pub(crate) fn all<T>(mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect()
    }
}
