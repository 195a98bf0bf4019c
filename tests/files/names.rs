//! Any name of a file, and things that are no files.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink, net::UnixListener},
};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::lake::Lake;

#[test]
fn a_file_is_loaded_once_whatever_its_name_holds() {
    // Without a look-up, a record that was read twice would be in the table twice.
    let lake = Lake::from_files("json", "", "hoodie.insert.dup.policy: NONE");
    let names: [&[u8]; 9] =
        [b"batch", b"batch#1", b"a%20b", b"a b", b"[x]*?{", b"two\nlines", b"caf\xe9", b"caf\xe8", b"in#2/\\\"\t"];
    fs::create_dir(lake.path("t/in#2")).unwrap();
    for (id, name) in names.iter().enumerate() {
        fs::write(lake.path("t").join(OsStr::from_bytes(name)), format!("{{\"id\":{id}}}\n")).unwrap();
    }
    lake.run_once().assert_success();
    assert!(lake.run_once().assert_success().stderr.contains("nothing new"));
    assert_eq!(lake.ids(), Vec::from_iter(0..9));

    for (path, id) in [("t/batch#1", 1), ("t/*#?", 1), ("t/[x]*?{", 4)] {
        let sets = [format!("--set=source.path=./{path}"), "--set=sinks.lake.path=./one".into()];
        lake.run("run", &["--once", &sets[0], &sets[1]]).assert_success();
        assert_eq!(lake.run("read", &[&sets[1]]).stdout.trim(), format!("{{\"id\":{id}}}"), "{path}");
        fs::remove_dir_all(lake.path("one")).unwrap();
    }
}

#[test]
fn what_is_no_regular_file_is_refused_unless_a_glob_leaves_it_out() {
    let lake = Lake::from_files("json", "", "");
    lake.write("t/a.jsonl", "{\"id\":1}\n");
    mknodat(CWD, lake.path("t/special"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    lake.run_once().assert_error(&["t/special is a pipe", "glob"]);
    lake.run("run", &["--once", "--set=source.path=./t/special"]).assert_error(&["t/special is a pipe"]);
    lake.run("run", &["--once", "--set=source.path=./t/*.jsonl"]).assert_success();
    assert_eq!(lake.ids(), [1]);

    fs::remove_file(lake.path("t/special")).unwrap();
    let _socket = UnixListener::bind(lake.path("t/special")).unwrap();
    lake.run_once().assert_error(&["t/special is a socket"]);
    fs::remove_file(lake.path("t/special")).unwrap();
    symlink("/dev/null", lake.path("t/special")).unwrap();
    lake.run_once().assert_error(&["t/special is a device"]);
}
