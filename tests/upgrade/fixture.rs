//! A fixture is a job's folder as the release left it, with the config that it ran.
//!
//! Stored positions name clusters, tables and Kudu timestamps that a fresh test server cannot have. So a fixture lists
//! those ids, and a test gets a copy in which each is replaced by that of its own server, and in which the checksums
//! over them are computed again. No other byte changes.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::{job::Job, project_path};

const IDS_FILE: &str = "ids.json";

/// Pairs of what an id stands for, such as "Kafka cluster", and the id. Stored ids may stand for the same thing.
pub(super) type Ids = Vec<(&'static str, String)>;

pub(super) struct Fixture(pub(super) &'static str);

impl Fixture {
    /// Replaces the fixture with the job's folder.
    pub(super) fn save(&self, job: &Job, ids: &Ids) {
        if self.folder().exists() {
            fs::remove_dir_all(self.folder()).unwrap();
        }
        for file in files_in(&job.path("")) {
            let target = self.folder().join(&file);
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::write(target, fs::read(job.path(&file)).unwrap()).unwrap();
        }
        if !ids.is_empty() {
            let meanings: BTreeMap<_, _> = ids.iter().map(|(meaning, id)| (id, meaning)).collect();
            fs::write(self.folder().join(IDS_FILE), serde_json::to_string_pretty(&meanings).unwrap()).unwrap();
        }
    }

    /// A job of the present binary, in a copy of the fixture that has `ids` in place of the stored ones.
    pub(super) fn open(&self, ids: &Ids) -> Job {
        let stored_ids: BTreeMap<String, String> = match fs::read(self.folder().join(IDS_FILE)) {
            Ok(text) => serde_json::from_slice(&text).unwrap(),
            Err(_) => BTreeMap::new(),
        };
        let job = Job::new("");
        for file in files_in(&self.folder()) {
            let stored = fs::read(self.folder().join(&file)).unwrap();
            let mut content = stored.clone();
            for (stored_id, meaning) in &stored_ids {
                let (_, id) = ids.iter().find(|(known, _)| known == meaning).expect(meaning);
                replace(&mut content, stored_id, id);
            }
            if content != stored {
                assert_eq!(with_checksum(stored.clone()), stored, "{} has another checksum", file.display());
                content = with_checksum(content);
            }
            job.write(file.to_str().unwrap(), content);
        }
        job
    }

    /// The text of one of its files, as it is stored.
    pub(super) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder().join(file)).unwrap()
    }

    fn folder(&self) -> PathBuf {
        project_path("tests/fixtures/0.1.0").join(self.0)
    }
}

/// The paths of all files below a folder, relative to it.
pub(super) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_in(&entry.path()).into_iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files
}

/// The ids are of one length, so the lengths in binary files, such as Hudi's Avro, stay right.
fn replace(content: &mut [u8], old: &str, new: &str) {
    assert_eq!(old.len(), new.len(), "{old} cannot become {new}");
    while let Some(at) = content.windows(old.len()).position(|window| window == old.as_bytes() && old != new) {
        content[at..at + new.len()].copy_from_slice(new.as_bytes());
    }
}

/// Computes the checksum of a state file, or of Hudi's copy of the position, as the release did. Other files have none.
fn with_checksum(content: Vec<u8>) -> Vec<u8> {
    let mut record: Value = serde_json::from_slice(&content).unwrap_or_default();
    if record.get("crc32").is_none() {
        return content;
    }
    let covered = match record["instant"].as_str() {
        Some(instant) => format!("{instant} {}", record["position"].as_str().unwrap()),
        None => record["content"].to_string(),
    };
    let mut crc = flate2::Crc::new();
    crc.update(covered.as_bytes());
    record["crc32"] = crc.sum().into();
    record.to_string().into_bytes()
}
