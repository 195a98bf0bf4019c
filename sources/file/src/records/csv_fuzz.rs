//! Seeded fuzzing of the CSV splitter.

#[path = "../../../../fuzz/src/mutate.rs"]
mod mutate;

use std::io::BufReader;

use super::csv_rows::{Row, RowReader};

const SEEDS: [&str; 3] = [
    "id,name,note\r\n1,\"Smith, J\",\"two\r\nlines\"\r\n2,,\"a \"\"word\"\"\"\r\n\r\n3,é,last",
    "a, \"b\", c\n\"\",5\" disk,\n,,\n",
    "one\rtwo,\"\r\"\r",
];

/// Each row's line, fields and text, and whether the end was reached without a fault.
type Split = (Vec<(u64, Vec<Vec<u8>>, Vec<u8>)>, bool);

fn split(text: &[u8], buffer_bytes: usize, skips_padding: bool) -> Split {
    let mut reader = RowReader::new(BufReader::with_capacity(buffer_bytes, text), b',');
    reader.skips_padding = skips_padding;
    reader.original = Some(Vec::new());
    let mut rows = Vec::new();
    let mut row = Row::default();
    loop {
        match reader.read(&mut row) {
            // An empty line is no record.
            Ok(Some(_)) if row.len() == 1 && row.is_blank() => {}
            Ok(Some(line)) => {
                rows.push((line, row.fields().map(Vec::from).collect(), reader.original.clone().unwrap()))
            }
            end => return (rows, end.is_ok()),
        }
    }
}

#[test]
fn any_text_splits_alike_wherever_reads_end_and_each_row_keeps_its_own_text() {
    mutate::run(&SEEDS.map(Vec::from), 5000, |text| {
        for skips_padding in [false, true] {
            let whole = split(text, 1 << 16, skips_padding);
            assert_eq!(split(text, 1, skips_padding), whole);
            assert!(whole.0.is_sorted_by(|earlier, later| earlier.0 < later.0));
            // A dead letter keeps that text, and is replayed from it.
            for (_, fields, original) in &whole.0 {
                let (again, _) = split(original, 1 << 16, skips_padding);
                assert!(matches!(&again[..], [(_, same, _)] if same == fields), "{}", original.escape_ascii());
            }
        }
    });
}
