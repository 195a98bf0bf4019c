//! Dead letters as files of JSON lines under `state`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anabranch_api::{
    Error, Location, Original, Result,
    dead_letters::{DeadLetter, DeadLetterStore, Label},
};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::Storage;

const EXTENSION: &str = ".jsonl";
const ATTEMPTS: usize = 20;

/// Each append writes one file, and the files are numbered in order. If two workers choose the same number, the second
/// takes the next.
pub struct DeadLetterFolder {
    location: Location,
    next_number: OnceCell<AtomicU64>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    label: Label,
    key: Option<String>,
    value: Option<String>,
}

impl DeadLetterFolder {
    pub fn new(location: Location) -> Self {
        Self { location, next_number: OnceCell::new() }
    }

    async fn first_free_number(&self) -> Result<u64> {
        Ok(self.files().await?.last().map_or(0, |(last, _)| last.saturating_add(1)))
    }

    /// The numbers and names of the files, in order.
    async fn files(&self) -> Result<Vec<(u64, String)>> {
        let listed = Storage::run(&self.location, move |storage| storage.list("")).await?.files.into_iter();
        let numbered = listed.filter_map(|file| Some((file.name.strip_suffix(EXTENSION)?.parse().ok()?, file.name)));
        let mut files: Vec<_> = numbered.collect();
        files.sort_unstable();
        Ok(files)
    }
}

#[async_trait]
impl DeadLetterStore for DeadLetterFolder {
    fn target(&self) -> String {
        self.location.to_string()
    }

    async fn probe(&self) -> Result<()> {
        Storage::run(&self.location, move |storage| storage.check_writable()).await
    }

    async fn append(&self, letters: &[DeadLetter]) -> Result<()> {
        let mut bytes = Vec::new();
        for letter in letters {
            let [key, value] = [&letter.original.key, &letter.original.value]
                .map(|part| part.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)));
            serde_json::to_writer(&mut bytes, &Line { label: letter.label(), key, value }).map_err(Error::internal)?;
            bytes.push(b'\n');
        }
        let first = async || {
            Storage::run(&self.location, move |storage| {
                storage.delete_unfinished("", |name| name.ends_with(EXTENSION))
            })
            .await?;
            self.first_free_number().await.map(AtomicU64::new)
        };
        let next_number = self.next_number.get_or_try_init(first).await?;
        let bytes = Bytes::from(bytes);
        for _ in 0..ATTEMPTS {
            let bytes = bytes.clone();
            let name = format!("{:012}{EXTENSION}", next_number.fetch_add(1, Relaxed));
            let put = move |storage: Storage| match storage.put_new(&name, bytes) {
                Err(_) if storage.head(&name)?.is_some() => Ok(false),
                put => put.map(|_| true),
            };
            if Storage::run(&self.location, put).await? {
                return Ok(());
            }
            next_number.fetch_max(self.first_free_number().await?, Relaxed);
        }
        Err(Error::unavailable(format!("other workers keep adding files to {}", self.location)))
    }

    async fn read(&self, visit: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()> {
        for (_, name) in self.files().await? {
            let path = self.location.child(&name);
            let bytes = Storage::run(&self.location, move |storage| storage.get(&name)).await?;
            for (index, line) in bytes.split(|&byte| byte == b'\n').enumerate().filter(|(_, line)| !line.is_empty()) {
                visit(parse(line).map_err(|error| error.context(format!("{path}, line {}", index + 1)))?)?;
            }
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Result<DeadLetter> {
    let Line { label, key, value } = Label::decode(line)?;
    let bytes = |text: Option<String>| text.map(|text| BASE64_STANDARD.decode(text)).transpose();
    let original = bytes(key).and_then(|key| Ok(Original { key, value: bytes(value)? }));
    label.into_dead_letter(original.map_err(Label::damaged)?)
}

#[cfg(test)]
mod tests {
    use anabranch_api::dead_letters::Status;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn workers_that_share_a_folder_lose_no_letter() {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::parse(&anabranch_api::FilePath(folder.path().into())).unwrap();
        let workers = [(); 2].map(|()| DeadLetterFolder::new(location.clone()));
        let mut offsets = Vec::new();
        for (offset, worker) in (0..).zip([0, 1, 0, 0, 1]) {
            let record =
                anabranch_api::RecordId { split: anabranch_api::Split { stream: "t".into(), partition: 0 }, offset };
            workers[worker].append(&[DeadLetter::settling("s", "t", record, "")]).await.unwrap();
        }
        let mut note = |letter: DeadLetter| {
            offsets.push(letter.record.offset);
            Ok(())
        };
        workers[0].read(&mut note).await.unwrap();
        assert_eq!(offsets, [0, 1, 2, 3, 4]);
    }

    #[test]
    fn format_version_1_stays_readable_and_another_is_refused() {
        let line = r#"{"version":1,"status":"pending","sink":"s","table":"t","stream":"x","partition":2,"offset":7,"cause":"c","time":"2026-01-02T03:04:05Z","key":null,"value":"/wA="}"#;
        let letter = parse(line.as_bytes()).unwrap();
        assert_eq!((letter.status, letter.record.offset), (Status::Pending, 7));
        assert_eq!(letter.original, Original { key: None, value: Some(vec![255, 0]) });
        assert!(parse(br#"{"version":2}"#).unwrap_err().message().contains("format version 2"));
    }
}
