//! Walks a struct in Thrift's compact protocol, to check a footer or a page header before the library trusts it.
//!
//! The `thrift` crate does not fit: it does not tell where a field lies, and it copies each string that it reads.

use std::ops::Range;

pub(super) const I32: u8 = 5;
/// Parquet's own structs nest less than half as deep.
const MAX_DEPTH: usize = 32;

pub(super) struct Field<'a> {
    /// The ids of the fields around it, then its own. Lists add nothing.
    pub(super) path: &'a [i16],
    pub(super) kind: u8,
    /// Where its first byte is, which has `kind` in its lower half.
    pub(super) start: usize,
    pub(super) value: Range<usize>,
    /// The value of an integer, and otherwise 0.
    pub(super) number: i64,
}

/// Visits each field after those inside it, and returns the struct's length. `None` if the bytes are damaged or end too early.
pub(super) fn walk(bytes: &[u8], visit: impl FnMut(Field<'_>)) -> Option<usize> {
    let mut walker = Walker { bytes, at: 0, path: Vec::new(), visit };
    walker.fields(0)?;
    Some(walker.at)
}

struct Walker<'a, F> {
    bytes: &'a [u8],
    at: usize,
    path: Vec<i16>,
    visit: F,
}

impl<F: FnMut(Field<'_>)> Walker<'_, F> {
    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_i16;
        loop {
            let start = self.at;
            let (step, kind) = self.halves()?;
            if kind == 0 {
                return Some(());
            }
            id = if step == 0 { self.signed()?.try_into().ok()? } else { id.checked_add(step.into())? };
            self.path.push(id);
            let value_start = self.at;
            // A field's kind is also its value if it is a boolean.
            let number = if kind <= 2 { 0 } else { self.value(kind, depth + 1)? };
            (self.visit)(Field { path: &self.path, kind, start, value: value_start..self.at, number });
            self.path.pop();
        }
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<i64> {
        match kind {
            _ if depth > MAX_DEPTH => return None,
            // A boolean or a byte, an integer, a double, and bytes.
            1..=3 => self.skip(1)?,
            4..=6 => return self.signed(),
            7 => self.skip(8)?,
            8 => self.unsigned().and_then(|length| self.skip(length))?,
            // A list or a set.
            9 | 10 => {
                let (length, kind) = self.halves()?;
                let length = if length == 15 { self.unsigned()? } else { length.into() };
                (0..length).try_for_each(|_| self.value(kind, depth + 1).map(drop))?;
            }
            // A map.
            11 => {
                let length = self.unsigned()?;
                let (key, value) = if length == 0 { (0, 0) } else { self.halves()? };
                (0..length).flat_map(|_| [key, value]).try_for_each(|kind| self.value(kind, depth + 1).map(drop))?;
            }
            12 => self.fields(depth)?,
            _ => return None,
        }
        Some(0)
    }

    fn byte(&mut self) -> Option<u8> {
        self.skip(1)?;
        Some(self.bytes[self.at - 1])
    }

    fn halves(&mut self) -> Option<(u8, u8)> {
        self.byte().map(|byte| (byte >> 4, byte & 15))
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        self.at = self.at.checked_add(length.try_into().ok()?).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }
}
