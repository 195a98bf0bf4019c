//! Pages that are large beside `memory-limit`.

use super::by_pyarrow;
use crate::support::{lake::Lake, process::peak_megabytes};

const SMALL_LIMIT: &str = "--set=memory-limit=64mb";
/// What a release build takes to load one row.
const RELEASE_MB: u64 = 30;

fn lake_with(file: Vec<u8>, table: &str) -> Lake {
    let lake = Lake::new("type: file, path: ./in.parquet, format: parquet", table, "");
    lake.write("in.parquet", file);
    lake
}

/// 100 MB of text in the column `body`.
fn with_long_texts(options: &str) -> Vec<u8> {
    by_pyarrow("{'id': range(1000), 'body': [str(id).ljust(100_000) for id in range(1000)]}", options)
}

#[test]
#[ignore = "needs Python"]
fn a_page_that_does_not_fit_is_refused_with_a_limit_that_it_keeps_to() {
    let lake = lake_with(with_long_texts("use_dictionary=False, compression='zstd'"), "");
    let refused = lake.run("run", &["--once", SMALL_LIMIT]);
    let needed = refused.needed_megabytes();
    refused.assert_error(&["in.parquet takes", "column `body` has one of 96 MB"]);
    assert!(lake.instants(".deltacommit").is_empty());
    let raised = format!("--set=memory-limit={needed}mb");
    let peak_of = |lake: &Lake| peak_megabytes(&mut lake.command("run", &["--once", &raised]));
    // A debug build is far larger than a release, so only what comes on top of a load of one row counts.
    let peak = peak_of(&lake) - peak_of(&lake_with(by_pyarrow("{'id': [1]}", ""), "")) + RELEASE_MB;
    assert!(peak <= needed * 5 / 4, "{peak} MB at a limit of {needed} MB");
    assert_eq!(lake.instants(".deltacommit").len(), 1);
}

#[test]
#[ignore = "needs Python"]
fn dictionaries_and_all_columns_count_unless_they_are_left_out() {
    let wide = "{'id': range(1000), **{f'c{n}': ['x' * 1000] * 1000 for n in range(40)}}";
    for (file, table) in [
        (with_long_texts("compression='zstd'"), "exclude: body"),
        (by_pyarrow(wide, "use_dictionary=False"), "include: [id, c1]"),
    ] {
        lake_with(file.clone(), "").run("run", &["--once", SMALL_LIMIT]).assert_error(&["does not fit `memory-limit`"]);
        let lake = lake_with(file, table);
        lake.run("run", &["--once", SMALL_LIMIT]).assert_success();
        assert_eq!(lake.ids().len(), 1000);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_row_group_of_small_pages_may_be_larger_than_the_limit() {
    let lake = lake_with(with_long_texts("write_batch_size=10, compression='zstd'"), "");
    assert!(lake.run("run", &["--once", SMALL_LIMIT]).assert_success().stderr.contains("000 changes"));
}
