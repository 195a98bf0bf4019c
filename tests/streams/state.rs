//! Who may read the files under `state`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{
    conformance::{Replica, all_sinks},
    support::{lake::Lake, rows::upsert},
};

fn tree(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path()));
    children.chain([path.to_owned()]).collect()
}

fn open_to_others(folder: &Path) -> Vec<PathBuf> {
    tree(folder).into_iter().filter(|path| fs::metadata(path).unwrap().permissions().mode() & 0o077 != 0).collect()
}

fn open_up(folder: &Path) {
    tree(folder).iter().for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap());
}

#[test]
#[ignore = "needs every sink's server"]
fn state_is_for_its_owner_alone_also_if_it_was_once_open() {
    let replica = Replica::from_files(all_sinks(), "t: {key: [id], columns: {n: int}}");
    let run = || replica.run("run", &["--once", "--set=on-bad-record=dead-letter"]).assert_success();
    replica.add("t", &[upsert(json!({"id": 1, "n": 1})), upsert(json!({"id": 2, "n": "bad"}))]);
    run();
    let files = tree(&replica.path("state"));
    for name in ["lease", "errors.json", "checkpoint.json", "000000000000.jsonl"] {
        assert!(files.iter().any(|path| path.ends_with(name)), "{name}: {files:?}");
    }
    assert_eq!(open_to_others(&replica.path("state")), [] as [PathBuf; 0]);

    // Other jobs may share `state` itself.
    open_up(&replica.path("state"));
    run();
    assert_eq!(open_to_others(&replica.path("state")), [replica.path("state")]);
}

#[test]
fn a_table_in_the_jobs_folder_keeps_its_readers() {
    let lake = Lake::from_files("json", "", "");
    let run = || lake.run("run", &["--once", "--set=state=.", "--set=name=table", "--set=sinks.lake.path=table/t"]);
    lake.add(&[json!({"id": 1})]);
    run().assert_success();
    open_up(&lake.table());
    run().assert_success();
    let open = open_to_others(&lake.table());
    assert!(open.contains(&lake.table()) && open.contains(&lake.path("table/t/.hoodie/hoodie.properties")), "{open:?}");
    assert!(!open.contains(&lake.path("table/lease")), "{open:?}");
}
