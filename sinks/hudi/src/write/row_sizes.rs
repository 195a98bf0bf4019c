//! The size of each row of a batch. An average would not do: a file may get only the large rows of many batches.

use std::ops::Range;

use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_schema::DataType;

const OFFSET_BYTES: usize = size_of::<i32>();

/// About what each row takes in memory. The columns have their stored types.
pub(super) fn of(rows: &RecordBatch) -> Vec<u32> {
    let columns = rows.columns().iter();
    let (fixed, varying): (Vec<_>, Vec<_>) = columns.partition(|column| column.data_type().is_primitive());
    let fixed_bytes = fixed.iter().map(|column| bytes_in(column, 0..1)).sum::<usize>();
    let mut sizes = vec![fixed_bytes as u32; rows.num_rows()];
    for column in varying {
        let add = |(size, bytes): (&mut u32, usize)| *size = size.saturating_add(bytes as u32);
        match column.as_string_opt::<i32>() {
            // Texts are the common case, and are worth a loop of their own.
            Some(texts) => sizes.iter_mut().zip(texts.offsets().lengths().map(|n| n + OFFSET_BYTES)).for_each(add),
            None => sizes.iter_mut().zip((0..).map(|row| bytes_in(column, row..row + 1))).for_each(add),
        }
    }
    sizes
}

fn bytes_in(array: &dyn Array, rows: Range<usize>) -> usize {
    let inner = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let offset_bytes = rows.len() * OFFSET_BYTES;
    match array.data_type() {
        DataType::Utf8 => offset_bytes + inner(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => offset_bytes + inner(array.as_binary::<i32>().value_offsets()).len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            offset_bytes + bytes_in(list.values(), inner(list.value_offsets()))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            offset_bytes + bytes_in(map.entries(), inner(map.value_offsets()))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| bytes_in(field, rows.clone())).sum(),
        other => rows.len() * other.primitive_width().unwrap_or(1),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{
        ArrayRef, Int64Array, StringArray,
        builder::{ListBuilder, StringBuilder},
    };

    use super::*;

    #[test]
    fn each_row_of_a_slice_has_its_own_size() {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend([Some(vec![Some("a")]), None, Some(vec![Some("12345"), None])]);
        let columns: [(&str, ArrayRef); 3] = [
            ("id", Arc::new(Int64Array::from(vec![1, 2, 3]))),
            ("text", Arc::new(StringArray::from(vec!["a", &"x".repeat(1000), ""]))),
            ("list", Arc::new(lists.finish())),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        assert_eq!(of(&rows.slice(1, 2)), [8 + 1004 + 4, 8 + 4 + 4 + 9 + 4]);
    }
}
