//! Files whose writers pause within a record.

use serde_json::json;

use super::{append, read_again, utf16};
use crate::support::{lake::Lake, process::Signal};

const TYPES: &str = "columns: {id: int}";

#[test]
fn a_running_job_never_takes_half_of_a_csv_row() {
    let whole = "id,note\n1,a\n20,\"é\nb\"\n3,c\n";
    let plain = [5, 13, 15, 17, 19, 21].map(|cut| (whole.as_bytes().to_vec(), cut));
    for (content, cut) in plain.into_iter().chain([(utf16(whole), 29)]) {
        let lake = Lake::from_files("csv", TYPES, "commit-rows: 1");
        lake.write("t/a.csv", &content[..cut]);
        lake.write("t/b.csv", "id,note\n99,later\n");
        let mut job = lake.spawn(&[]);
        job.wait_for_log("a.csv ends within a record");
        append(&lake, "t/a.csv", &content[cut..]);
        job.wait_until("the later file", || !lake.instants(".deltacommit").is_empty() && lake.ids().contains(&99));
        job.stop(Signal::TERM).assert_success();
        let expected = [(1, "a"), (3, "c"), (20, "é\nb"), (99, "later")];
        assert_eq!(lake.rows(), expected.map(|(id, note)| json!({"id": id, "note": note})), "{cut}");
    }
}

#[test]
fn a_running_job_takes_a_last_row_without_a_line_end_if_it_is_told_to() {
    let lake = Lake::from_files("csv", TYPES, "commit-rows: 1");
    lake.write("t/a.csv", "id\n1\n2");
    let mut job = lake.spawn(&[]);
    job.wait_for_log("csv.wait-for-line-end: false");
    job.wait_until("the first row", || !lake.instants(".deltacommit").is_empty());
    job.stop(Signal::TERM).assert_success();
    assert_eq!(lake.ids(), [1]);
    let mut job = lake.spawn(&["--set=source.csv.wait-for-line-end=false"]);
    job.wait_until("the last row", || lake.ids() == [1, 2]);
    job.stop(Signal::TERM).assert_success();
}

#[test]
fn no_later_file_passes_a_row_that_waits() {
    let lake = Lake::from_files("csv", TYPES, "commit-rows: 1, hoodie.datasource.write.operation: upsert");
    lake.write("t/a.csv", "id,v\n2,x\n1,old");
    lake.write("t/b.csv", "id,v\n1,new\n3,y\n");
    let mut job = lake.spawn(&[]);
    job.wait_for_log("csv.wait-for-line-end: false");
    job.wait_until("the first row", || !lake.instants(".deltacommit").is_empty());
    job.stop(Signal::TERM).assert_success();
    assert_eq!(lake.ids(), [2]);
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [(1, "new"), (2, "x"), (3, "y")].map(|(id, v)| json!({"id": id, "v": v})));
}

#[test]
fn a_row_that_goes_on_after_it_was_loaded_stops_the_table() {
    let lake = Lake::from_files("csv", TYPES, "");
    lake.write("t/a.csv", "amount,id\n100,1");
    lake.run_once().assert_success();
    append(&lake, "t/a.csv", "\n200,2");
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1, 2]);
    append(&lake, "t/a.csv", "0\n300,3\n");
    lake.run_once().assert_error(&["the last row of", "a.csv was loaded before all of it was written", "seek"]);
    read_again(&lake);
    assert_eq!(lake.ids(), [1, 3, 20]);
}
