//! Avro's binary encoding.

use crate::{fault::Fault, varint};

/// A few bytes can stand for any number of nulls, empty records or long symbols. This limits how much one byte of a
/// message may expand to.
const BUDGET_PER_BYTE: usize = 256;
const BUDGET: std::ops::RangeInclusive<usize> = 1 << 16..=1 << 28;

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    rest: &'a [u8],
    length: usize,
    budget: usize,
}

#[cold]
pub(super) fn malformed(cause: &str) -> Fault {
    Fault::new(format!("malformed Avro: {cause}"))
}

impl<'a> Input<'a> {
    pub(crate) fn new(datum: &'a [u8]) -> Self {
        let budget = datum.len().saturating_mul(BUDGET_PER_BYTE).clamp(*BUDGET.start(), *BUDGET.end());
        Self { rest: datum, length: datum.len(), budget }
    }

    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.length - self.rest.len()
    }

    pub(crate) fn finish(&self) -> Result<(), Fault> {
        if self.rest.is_empty() { Ok(()) } else { Err(malformed("bytes follow the end of its value")) }
    }

    #[inline]
    pub(super) fn spend(&mut self, amount: usize) -> Result<(), Fault> {
        let left = self.budget.checked_sub(amount);
        self.budget = left.ok_or_else(|| malformed("it stands for far more values than its size allows"))?;
        Ok(())
    }

    #[inline]
    pub(super) fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..length).ok_or_else(|| malformed("it ends within a value"))
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64, Fault> {
        varint::read(&mut self.rest).map(varint::zigzag).map_err(malformed)
    }

    #[inline]
    pub(super) fn length(&mut self) -> Result<usize, Fault> {
        usize::try_from(self.long()?).map_err(|_| malformed("a length is negative"))
    }

    #[inline]
    pub(super) fn boolean(&mut self) -> Result<bool, Fault> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(malformed("a boolean is neither 0 nor 1")),
        }
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.length()?;
        self.take(length)
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed("a string is not UTF-8"))
    }

    /// One of a union's branches, or of an enum's symbols.
    #[inline]
    pub(super) fn choice<'s, T>(&mut self, choices: &'s [T]) -> Result<&'s T, Fault> {
        choices.get(self.length()?).ok_or_else(|| malformed("a union or an enum has no such index"))
    }

    pub(crate) fn symbol<'s>(&mut self, symbols: &'s [String]) -> Result<&'s str, Fault> {
        let symbol = self.choice(symbols)?;
        self.spend(symbol.len())?;
        Ok(symbol)
    }

    /// The number of items in the next block of an array or a map.
    pub(crate) fn block(&mut self) -> Result<usize, Fault> {
        let count = self.long()?;
        if count < 0 {
            self.length()?;
        }
        Ok(usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX))
    }

    /// Calls `read` for each item of an array or a map, and returns how many there were.
    pub(super) fn items(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), Fault>) -> Result<usize, Fault> {
        const ITEM_COST: usize = 8;
        let mut total = 0;
        while let count @ 1.. = self.block()? {
            self.spend(count.saturating_mul(ITEM_COST))?;
            (0..count).try_for_each(|_| read(self))?;
            total += count;
        }
        Ok(total)
    }
}
