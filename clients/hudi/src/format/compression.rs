//! Finds the columns of a Parquet file on which Snappy would spend time and save nothing, such as hashes and tokens.

use arrow_array::{ArrayRef, cast::AsArray};

/// Snappy looks for repeats within blocks of 64 KB, so a fraction of one tells enough.
const SAMPLE_BYTES: usize = 8 << 10;
const LEAST_SAVING_PERCENT: usize = 3;
/// The file also has the length of each value, which does shrink. For shorter values that is worth the time.
const LEAST_VALUE_BYTES: usize = 32;

/// `sample` should be typical of the column's values. One that is too short to tell counts as compressible.
pub(super) fn is_incompressible(sample: &ArrayRef) -> bool {
    let bytes = match (sample.as_string_opt::<i32>(), sample.as_binary_opt::<i32>()) {
        (Some(texts), _) => first_bytes(texts.value_data(), texts.value_offsets()),
        (_, Some(bytes)) => first_bytes(bytes.value_data(), bytes.value_offsets()),
        _ => None,
    };
    let Some((bytes, _)) = bytes.filter(|(bytes, values)| values * LEAST_VALUE_BYTES <= bytes.len()) else {
        return false;
    };
    let compressed = snap::raw::Encoder::new().compress_vec(bytes);
    compressed.is_ok_and(|compressed| 100 * compressed.len() > (100 - LEAST_SAVING_PERCENT) * bytes.len())
}

/// The start of the values, and how many of them it has.
fn first_bytes<'a>(data: &'a [u8], offsets: &[i32]) -> Option<(&'a [u8], usize)> {
    let start = *offsets.first()? as usize;
    let values = offsets.partition_point(|&offset| (offset as usize) < start + SAMPLE_BYTES);
    (values < offsets.len()).then(|| (&data[start..start + SAMPLE_BYTES], values))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;

    use super::*;

    #[test]
    fn only_long_random_values_are_incompressible() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut judge = |rows: usize, value: fn(u128) -> String| {
            let values: ArrayRef = Arc::new(StringArray::from_iter_values((0..=rows).map(|_| value(random.u128(..)))));
            is_incompressible(&values.slice(1, rows))
        };
        assert!(judge(1000, |bits| format!("{bits:032x}")));
        assert!(!judge(100, |bits| format!("{bits:032x}")));
        assert!(!judge(10_000, |bits| format!("{:08x}", bits as u32)));
        assert!(!judge(1000, |bits| format!("https://example.com/orders/{bits:032x}")));
    }
}
