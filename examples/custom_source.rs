//! Anabranch with one more source, `type: inbox`: `cargo run --example custom_source -- explain inbox`.
//!
//! The inbox forgets what has been read, as a replication slot does, so the engine keeps a journal for the sinks.

use std::{fs, io, path::PathBuf, sync::Arc, time::Duration};

use anabranch::{Program, source::*};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use async_trait::async_trait;

/// Takes the files `1`, `2`, `3` and so on from a folder, and deletes each one. A line `name=value` sets a row, and a
/// line with only the name deletes it. Write a file under another name first, and then rename it.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
struct Inbox {
    /// The folder in which the files arrive.
    path: FilePath,
}

impl SourceConfig for Inbox {
    const TYPE: &'static str = "inbox";

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        if !matches!(job.tables, [table] if table.key == ["name"] && table.columns.is_empty()) {
            problems.push(Problem::error("", "an inbox feeds one table, with `key: name` and no `columns`"));
        }
        Some(Arc::new(self))
    }
}

impl Inbox {
    fn file(&self, number: u64) -> PathBuf {
        self.path.0.join(number.to_string())
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let files = fs::read_dir(&self.path.0).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let files = files.map_err(|cause| Error::io(self.path.0.display(), &cause))?;
        let numbers = files.iter().filter_map(|file| file.file_name().to_str()?.parse().ok());
        // The token 0 says that nothing has been read, so the files count from 1.
        Ok(numbers.filter(|&number| number > 0).collect())
    }
}

#[async_trait]
impl Source for Inbox {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities { read_once_log: Some(self), ..SourceCapabilities::default() }
    }

    /// The positions are the journal's, so this only shows that the folder can be read.
    async fn end(&self) -> Result<Position> {
        self.numbers().map(|_| Position::default())
    }

    fn locate(&self, _: &RecordId) -> String {
        self.path.0.display().to_string()
    }
}

/// A resume token is the number of the last file that was read.
#[async_trait]
impl ReadOnceLog for Inbox {
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>> {
        let numbers = self.numbers()?;
        let last = match request.after {
            Some(token) => token.parse().map_err(Error::internal)?,
            None => numbers.iter().min().map_or(0, |first| first.saturating_sub(1)),
        };
        let until = if request.is_bounded { numbers.into_iter().max().unwrap_or(0) } else { u64::MAX };
        Ok(Box::new(Files { inbox: self.clone(), last, until }))
    }

    async fn acknowledge(&self, token: &str) -> Result<()> {
        let last: u64 = token.parse().map_err(Error::internal)?;
        for file in self.numbers()?.into_iter().filter(|&number| number <= last).map(|number| self.file(number)) {
            fs::remove_file(&file).map_err(|cause| Error::io(file.display(), &cause))?;
        }
        Ok(())
    }
}

struct Files {
    inbox: Inbox,
    last: u64,
    until: u64,
}

#[async_trait]
impl EntryStream for Files {
    async fn next(&mut self) -> Result<Option<Entry>> {
        if self.last >= self.until {
            return Ok(None);
        }
        while self.inbox.numbers()?.iter().all(|&number| number <= self.last) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        // If only later files are there, this fails. A source must never pass over what it has lost.
        let file = self.inbox.file(self.last + 1);
        let text = fs::read_to_string(&file).map_err(|cause| Error::io(file.display(), &cause))?;
        self.last += 1;
        parse(&text).map(Some)
    }

    fn resume_token(&self) -> String {
        self.last.to_string()
    }
}

fn parse(text: &str) -> Result<Entry> {
    let lines = text.lines().map(|line| match line.split_once('=') {
        Some((name, value)) => (name, Some(value), Op::Upsert),
        None => (line, None, Op::Delete),
    });
    let (names, values, ops): (Vec<_>, Vec<_>, Vec<_>) = lines.collect();
    let names: ArrayRef = Arc::new(StringArray::from(names));
    let values: ArrayRef = Arc::new(StringArray::from(values));
    let rows = RecordBatch::try_from_iter_with_nullable([("name", names, false), ("value", values, true)])?;
    let mut entry = Entry::default();
    entry.push_rows(0, rows, ops);
    Ok(entry)
}

fn main() {
    Program::new().with_source::<Inbox>().main()
}
