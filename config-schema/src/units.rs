//! Sizes and durations as people type them, with the meaning that Flink gives them.

/// The units of one quantity, smallest first. A bare number is in the first.
pub(crate) struct Units(&'static [Unit]);

struct Unit {
    factor: u64,
    /// The first is the one that is printed.
    names: &'static [&'static str],
}

pub(crate) const BYTES: Units = Units(&[
    Unit { factor: 1, names: &["b", "byte", "bytes"] },
    Unit { factor: 1 << 10, names: &["kb", "k", "ki", "kib", "kibibytes", "kilobytes"] },
    Unit { factor: 1 << 20, names: &["mb", "m", "mi", "mib", "mebibytes", "megabytes"] },
    Unit { factor: 1 << 30, names: &["gb", "g", "gi", "gib", "gibibytes", "gigabytes"] },
    Unit { factor: 1 << 40, names: &["tb", "t", "ti", "tib", "tebibytes", "terabytes"] },
]);

pub(crate) const MILLISECONDS: Units = Units(&[
    Unit { factor: 1, names: &["ms", "milli", "millis", "millisecond", "milliseconds"] },
    Unit { factor: 1000, names: &["s", "sec", "secs", "second", "seconds"] },
    Unit { factor: 60_000, names: &["min", "m", "mins", "minute", "minutes"] },
    Unit { factor: 3_600_000, names: &["h", "hr", "hrs", "hour", "hours"] },
    Unit { factor: 86_400_000, names: &["d", "day", "days"] },
]);

impl Units {
    /// Rounds a fraction up, so that a small amount never becomes the 0 that turns a trigger off.
    pub(crate) fn parse(&self, text: &str) -> Option<u64> {
        let text = text.trim();
        let (number, name) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let is_named = |unit: &&Unit| name.is_empty() || unit.names.iter().any(|n| n.eq_ignore_ascii_case(name));
        let unit = self.0.iter().find(is_named)?;
        let number = number.trim_end().replace('_', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let digits = [whole, fraction].concat();
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let scaled = digits.parse::<u128>().ok()?.checked_mul(unit.factor.into())?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        // `1.500` with no unit is more likely fifteen hundred than two bytes.
        if unit.factor == 1 && scaled % scale != 0 {
            return None;
        }
        // Half of the range leaves room for the sums that connectors make, such as a deadline.
        i64::try_from(scaled.div_ceil(scale)).ok()?.try_into().ok()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().flat_map(|unit| unit.names).copied()
    }

    /// Uses the largest unit that loses nothing.
    pub(crate) fn format(&self, amount: u64) -> String {
        match self.0.iter().rfind(|unit| amount >= unit.factor && amount.is_multiple_of(unit.factor)) {
            Some(unit) => format!("{}{}", amount / unit.factor, unit.names[0]),
            None => "0".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["2mb", "2 MB", "2MiB", "2m", "2Mi", " 2048 kb ", "2097152", "2_097_152", "2.0mb"] {
            assert_eq!(BYTES.parse(text), Some(2 * 1_048_576), "{text}");
        }
        assert_eq!(BYTES.parse("0.5 GB"), Some(1 << 29));
        assert_eq!(BYTES.parse("0.0001kb"), Some(1));
    }

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["30s", "30 S", "30000", "30000 ms", "0.5min", "30 seconds"] {
            assert_eq!(MILLISECONDS.parse(text), Some(30_000), "{text}");
        }
    }

    #[test]
    fn ambiguous_amounts_are_refused() {
        for text in ["", "mb", ".", "-1", "1,5mb", "1.500", "1 000", "2 mbit", "1e3", "1.2.3mb", "99999999tb", "1s"] {
            assert_eq!(BYTES.parse(text), None, "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        for (amount, text) in [(0, "0"), (1023, "1023b"), (3 << 20, "3mb"), (1536, "1536b"), (1 << 50, "1024tb")] {
            assert_eq!(BYTES.format(amount), text);
            assert_eq!(BYTES.parse(text), Some(amount));
        }
        assert_eq!(MILLISECONDS.format(120_000), "2min");
    }
}
