//! Jobs with one Hudi sink, `lake`, and a look at the files of its table.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{job::Job, kafka::Topic, process::Finished, rows};

/// A job that writes the table `t`, keyed by `id`, to the folder `table`.
pub(crate) struct Lake {
    job: Job,
    input_files: Cell<u32>,
}

impl Deref for Lake {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Lake {
    /// `source`, `table` and `sink` are entries of a YAML map in flow style.
    pub(crate) fn new(source: &str, table: &str, sink: &str) -> Self {
        let key = if table.contains("key:") { "" } else { "key: [id], " };
        let config = format!(
            "source: {{{source}}}\ntables: {{t: {{{key}{table}}}}}\nsinks: {{lake: {{type: hudi, path: ./table, {sink}}}}}\n"
        );
        Self { job: Job::new(&config), input_files: Cell::new(0) }
    }

    pub(crate) fn from_topic(topic: &Topic, format: &str, table: &str, sink: &str) -> Self {
        let name = topic.name();
        let address = topic.address();
        let source = format!("type: kafka, topic: {name}, format: {format}, properties.bootstrap.servers: '{address}'");
        Self::new(&source, &format!("from: {name}, {table}"), sink)
    }

    /// Reads the folder `t`, which [`Self::add`] fills.
    pub(crate) fn from_files(format: &str, table: &str, sink: &str) -> Self {
        let lake = Self::new(&format!("type: file, path: ./t, format: {format}, monitor-interval: 20ms"), table, sink);
        fs::create_dir(lake.path("t")).expect("the input folder");
        lake
    }

    pub(crate) fn with_variables(self, variables: Vec<(&'static str, String)>) -> Self {
        Self { job: self.job.with_variables(variables), ..self }
    }

    /// Adds an input file of JSON lines.
    pub(crate) fn add(&self, records: &[Value]) {
        self.input_files.set(self.input_files.get() + 1);
        self.write_at_once(&format!("t/{}.jsonl", self.input_files.get()), rows::lines(records));
    }

    /// Adds an input file, and commits it.
    #[track_caller]
    pub(crate) fn load(&self, records: &[Value]) -> Finished {
        self.add(records);
        self.run_once().assert_success()
    }

    /// `run --once` with other settings for the sink, each as `key=value`.
    #[track_caller]
    pub(crate) fn run_with(&self, settings: &[&str]) -> Finished {
        let sets: Vec<_> = settings.iter().map(|setting| format!("--set=sinks.lake.{setting}")).collect();
        self.run("run", &sets.iter().map(String::as_str).chain(["--once"]).collect::<Vec<_>>())
    }

    #[track_caller]
    pub(crate) fn rows(&self) -> Vec<Value> {
        rows::sorted(self.read("lake", "t"))
    }

    #[track_caller]
    pub(crate) fn ids(&self) -> Vec<i64> {
        rows::ids(self.rows())
    }

    pub(crate) fn table(&self) -> PathBuf {
        self.path("table")
    }

    /// The times of the timeline's files that end with `suffix`, such as `.deltacommit`, oldest first.
    pub(crate) fn instants(&self, suffix: &str) -> Vec<String> {
        let folders = [".hoodie", ".hoodie/timeline"].map(|folder| fs::read_dir(self.table().join(folder)));
        let names = folders.into_iter().flatten().flatten().flatten().flat_map(|entry| entry.file_name().into_string());
        let mut times: Vec<_> = names.filter(|name| name.ends_with(suffix)).map(|name| name[..17].to_owned()).collect();
        times.sort();
        times
    }

    /// Makes the last delta commit one that crashed just before it completed, and returns its time.
    pub(crate) fn undo_last_commit(&self) -> String {
        let time = self.instants(".deltacommit").pop().expect("a commit");
        let files = self.files();
        let is_it = |path: &&String| path.contains(&format!("/{time}")) && path.ends_with(".deltacommit");
        let (path, commit) = files.get_key_value(files.keys().find(is_it).expect("its file")).expect("its content");
        let written = self.data_files().into_iter().filter(|file| String::from_utf8_lossy(commit).contains(file));
        let is_append = |file: &str| file.contains(".log.") && !path.contains("timeline");
        let markers =
            written.map(|file| format!("{file}.marker.{}\n", if is_append(&file) { "APPEND" } else { "CREATE" }));
        self.write(&format!("table/.hoodie/.temp/{time}/MARKERS.type"), "TIMELINE_SERVER_BASED");
        self.write(&format!("table/.hoodie/.temp/{time}/MARKERS0"), markers.collect::<String>());
        fs::remove_file(self.table().join(path)).expect("the commit's file");
        time
    }

    /// Cheap enough to poll.
    pub(crate) fn data_file_count(&self) -> usize {
        let partitions = fs::read_dir(self.table()).into_iter().flatten().flatten();
        partitions.flat_map(|partition| fs::read_dir(partition.path())).map(Iterator::count).sum()
    }

    /// The paths of the base and log files.
    pub(crate) fn data_files(&self) -> Vec<String> {
        let is_data = |path: &String| !path.contains(".hoodie") && !path.ends_with(".crc");
        self.files().into_keys().filter(is_data).collect()
    }

    /// Every file of the table, by its path within it, with its content.
    pub(crate) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        fn walk(root: &Path, folder: &Path, files: &mut BTreeMap<String, Vec<u8>>) {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                match fs::read(&path) {
                    Ok(content) => {
                        drop(files.insert(path.strip_prefix(root).expect("a child").display().to_string(), content))
                    }
                    Err(_) => walk(root, &path, files),
                }
            }
        }
        let mut files = BTreeMap::new();
        walk(&self.table(), &self.table(), &mut files);
        files
    }
}

impl Finished {
    /// Asserts exit code 1, with one error that has all of `parts`.
    #[track_caller]
    pub(crate) fn assert_error(self, parts: &[&str]) {
        let stderr = format!("\n{}", self.assert_code(1).stderr);
        let errors: Vec<_> = stderr.split("\nerror: ").skip(1).collect();
        assert!(
            errors.len() == 1 && parts.iter().all(|part| errors[0].contains(part)),
            "expected {parts:?} in:\n{stderr}"
        );
    }
}
