//! MySQL's stored decimals: groups of up to nine digits on both sides of the point, each in big-endian order.
//!
//! The first bit is flipped. A negative number has all its bits flipped as well.

use std::{fmt, iter};

const GROUP_DIGITS: u8 = 9;
const BYTES_OF_DIGITS: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// It is displayed as the server prints it.
#[derive(Debug, Clone, Copy)]
pub struct Decimal<'a> {
    bytes: &'a [u8],
    precision: u8,
    scale: u8,
}

impl<'a> Decimal<'a> {
    #[inline]
    pub(super) fn stored_len(precision: u8, scale: u8) -> u8 {
        let len = |digits: u8| digits / GROUP_DIGITS * 4 + BYTES_OF_DIGITS[usize::from(digits % GROUP_DIGITS)];
        len(precision - scale) + len(scale)
    }

    pub(super) fn new(bytes: &'a [u8], precision: u8, scale: u8) -> Option<Self> {
        let is_whole =
            precision > 0 && scale <= precision && bytes.len() == usize::from(Self::stored_len(precision, scale));
        is_whole.then_some(Self { bytes, precision, scale })
    }

    fn is_negative(self) -> bool {
        self.bytes[0] & 0x80 == 0
    }

    /// The value of each group, and its number of digits.
    fn groups(self) -> impl Iterator<Item = (u32, u8)> {
        let whole = self.precision - self.scale;
        let full = iter::repeat_n(GROUP_DIGITS, usize::from(whole / GROUP_DIGITS + self.scale / GROUP_DIGITS));
        let sizes = iter::once(whole % GROUP_DIGITS).chain(full).chain([self.scale % GROUP_DIGITS]);
        let flip = if self.is_negative() { 0xff } else { 0 };
        let mut bytes =
            self.bytes.iter().enumerate().map(move |(at, byte)| byte ^ flip ^ if at == 0 { 0x80 } else { 0 });
        sizes.filter(|digits| *digits > 0).map(move |digits| {
            let group = bytes.by_ref().take(BYTES_OF_DIGITS[usize::from(digits)].into());
            (group.fold(0, |value, byte| value << 8 | u32::from(byte)), digits)
        })
    }

    /// The digits without the point, if they fit.
    #[inline]
    pub fn unscaled(self) -> Option<i128> {
        let append = |value: u128, (group, digits): (u32, u8)| {
            value.checked_mul(10_u32.pow(digits.into()).into())?.checked_add(group.into())
        };
        let value = i128::try_from(self.groups().try_fold(0, append)?).ok()?;
        Some(if self.is_negative() { -value } else { value })
    }
}

impl fmt::Display for Decimal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_negative() && self.groups().any(|(group, _)| group != 0) {
            f.write_str("-")?;
        }
        let mut before_point = self.precision - self.scale;
        let mut has_digit = false;
        let mut groups = self.groups();
        while before_point > 0
            && let Some((group, digits)) = groups.next()
        {
            before_point -= digits;
            if has_digit || group != 0 {
                write!(f, "{group:0width$}", width = if has_digit { digits.into() } else { 0 })?;
                has_digit = true;
            }
        }
        write!(f, "{}{}", if has_digit { "" } else { "0" }, if self.scale > 0 { "." } else { "" })?;
        groups.try_for_each(|(group, digits)| write!(f, "{group:0width$}", width = digits.into()))
    }
}
