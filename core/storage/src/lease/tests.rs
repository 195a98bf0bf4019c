use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{Error, ErrorKind, FilePath, LeaseTerm, Location, Result, blocking};

use crate::{Lease, Storage};

const SHORT: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_secs(600);

fn take(storage: &Storage, term: Duration) -> Result<Lease> {
    Lease::acquire(storage, "locks/lease", "the table", LeaseTerm::of(term))
}

/// The same store, as a process sees it that can be cut off from it.
fn cuttable(storage: &Storage) -> (Storage, Arc<AtomicBool>) {
    let is_cut = Arc::new(AtomicBool::new(false));
    let flag = is_cut.clone();
    let observer = move |_: &str, _: &str| if flag.load(Relaxed) { Err(Error::unavailable("cut")) } else { Ok(()) };
    (storage.clone().observed_by(Arc::new(observer)), is_cut)
}

async fn in_bucket(name: &'static str, case: impl FnOnce(Storage) + Send + 'static) {
    blocking(move || {
        case(Storage::in_memory(name));
        Ok(())
    })
    .await
    .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_disk_a_live_holder_is_named_and_a_gone_one_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::new(&Location::parse(&FilePath(folder.path().into())).unwrap()).unwrap();
    let first = take(&storage, LONG).unwrap();
    let refusal = take(&storage, LONG).unwrap_err();
    assert!(refusal.message().starts_with(&format!("the table is in use by process {} on", std::process::id())));
    drop(first);
    let second = take(&storage, LONG).unwrap();
    second.verify().unwrap();
    fs::remove_file(folder.path().join("locks/lease")).unwrap();
    assert!(second.verify().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_is_given_up_is_free_at_once_and_keeps_its_note() {
    in_bucket("given-up", |storage| {
        let first = take(&storage, LONG).unwrap();
        first.promise("commit 7").unwrap();
        assert!(Lease::is_held(&storage, "locks/lease").unwrap());
        drop(first);
        assert!(!Lease::is_held(&storage, "locks/lease").unwrap());
        drop(take(&storage, LONG).unwrap());
        assert_eq!(take(&storage, LONG).unwrap().note().as_deref(), Some("commit 7"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_was_cut_off_is_replaced_and_can_then_neither_promise_nor_write() {
    in_bucket("cut-off", |storage| {
        let (cut_storage, is_cut) = cuttable(&storage);
        let first = take(&cut_storage, SHORT).unwrap();
        first.promise("commit 7").unwrap();
        is_cut.store(true, Relaxed);
        // A renewal that was under way may still land, which looks like life.
        let second = (0..2).find_map(|_| take(&storage, LONG).ok()).unwrap();
        assert_eq!(second.note().as_deref(), Some("commit 7"));
        assert_eq!(*first.verify().unwrap_err().kind(), ErrorKind::Unavailable);
        is_cut.store(false, Relaxed);
        assert!(storage.put("file", "late").is_err(), "the fence holds before the loss is known");
        assert!(first.promise("commit 8").unwrap_err().message().contains("has taken over the table"));
        assert!(cut_storage.delete("file").is_err());
        drop(first);
        second.promise("commit 9").unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_need_not_wait_for_a_lease_that_it_failed_to_give_up() {
    in_bucket("own", |storage| {
        let (cut_storage, is_cut) = cuttable(&storage);
        let first = take(&cut_storage, LONG).unwrap();
        is_cut.store(true, Relaxed);
        drop(first);
        assert!(Lease::is_held(&storage, "locks/lease").unwrap());
        take(&storage, LONG).unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_reply_was_lost_is_not_taken_for_another_holders() {
    in_bucket("lost-reply", |storage| {
        let lease = take(&storage, LONG).unwrap();
        let landed = String::from_utf8(storage.get("locks/lease").unwrap().into()).unwrap();
        storage.put("locks/lease", landed.replace("\"writes\":0", "\"writes\":1")).unwrap();
        lease.promise("commit 7").unwrap();

        assert!(storage.put_new("file", "same").unwrap());
        assert!(!storage.put_new("file", "same").unwrap());
        assert!(storage.put_new("file", "other").is_err());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn format_version_1_stays_readable_and_another_is_refused() {
    in_bucket("format", |storage| {
        let record = r#"{"version":1,"holder":"process 1 on a","token":7,"writes":3,"term_ms":1,"note":"commit 7"}"#;
        storage.put("locks/lease", record.replace("\"version\":1", "\"version\":2")).unwrap();
        assert!(take(&storage, LONG).unwrap_err().message().contains("format version 2"));
        storage.put("locks/lease", record).unwrap();
        assert_eq!(take(&storage, LONG).unwrap().note().as_deref(), Some("commit 7"));
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn many_leases_on_a_disk_take_few_descriptors_and_are_plain_file_locks() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::new(&Location::parse(&FilePath(folder.path().into())).unwrap()).unwrap();
    let names = Vec::from_iter((0..200).map(|number| format!("lease-{number}")));
    let take = |name: &String| Lease::acquire(&storage, name, "the table", LeaseTerm::of(LONG)).unwrap();
    let leases = Vec::from_iter(names.iter().map(take));
    let open_files = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    assert!(open_files.filter(|path| path.starts_with(folder.path())).count() <= 16);

    // This is how every release takes the lease.
    let is_free = |name: &String| fs::File::open(folder.path().join(name)).unwrap().try_lock().is_ok();
    assert!(!names.iter().any(is_free));
    assert!(leases.iter().all(|lease| lease.verify().is_ok()));
    fs::remove_file(folder.path().join(&names[199])).unwrap();
    assert!(leases[199].verify().is_err());
    drop(leases);
    assert!(names[..199].iter().all(is_free));
}

/// Writing over the file stands in for a network disk that gives a removed file's inode to the next file.
#[tokio::test(flavor = "multi_thread")]
async fn a_lease_on_a_disk_is_lost_to_another_holders_file_with_the_same_inode() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::new(&Location::parse(&FilePath(folder.path().into())).unwrap()).unwrap();
    let take = |name: &str| Lease::acquire(&storage, name, "the table", LeaseTerm::of(LONG)).unwrap();
    // The other holder has the same process id and host name, as in two containers.
    drop(take("other"));
    let others_text = fs::read(folder.path().join("other")).unwrap();
    // Some of these keep a descriptor, and the rest a mapping.
    let names = Vec::from_iter((0..40).map(|number| format!("lease-{number}")));
    let leases = Vec::from_iter(names.iter().map(|name| take(name)));
    for (name, lease) in names.iter().zip(&leases) {
        lease.verify().unwrap();
        fs::write(folder.path().join(name), &others_text).unwrap();
        assert!(lease.verify().unwrap_err().message().contains("was removed while it was held"), "{name}");
    }
}
