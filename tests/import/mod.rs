//! `import`: the configs that it prints, what it refuses, and the rows that those configs give.

mod databases;
mod refusals;
mod rows;

use crate::support::{
    fixture,
    job::{CONFIG, Job, anabranch},
    process::{self, Finished},
};

/// Every secret in the fixtures holds this word.
const SECRET: &str = "sesame";

const STREAMER: [&str; 3] = ["streamer.sh", "trips.properties", "trips.avsc"];
const JOBS: [&[&str]; 5] =
    [&["shop.sql"], &["secured.sql"], &["pipeline.yaml"], &STREAMER, &["kafka-source.properties"]];

/// A folder with these fixtures, each changed by `edit`.
fn folder<T: AsRef<[u8]>>(files: &[&str], edit: impl Fn(String) -> T) -> Job {
    let job = Job::new("");
    files.iter().for_each(|file| job.write(file, edit(fixture(&format!("import/{file}")))));
    job
}

/// Makes the output the job's config. Whatever the outcome, no secret is printed, and what is printed is valid.
#[track_caller]
fn import(job: &Job, files: &[&str]) -> Finished {
    let finished = process::run(anabranch().current_dir(job.path("")).arg("import").args(files));
    assert!(!finished.stdout.contains(SECRET) && !finished.stderr.contains(SECRET), "{finished:?}");
    assert_eq!(finished.stdout.is_empty(), finished.code == Some(2), "{finished:?}");
    if !finished.stdout.is_empty() {
        job.write(CONFIG, &finished.stdout);
        let validated = job.run("validate", &["--strict"]);
        assert_eq!(validated.code, Some(0), "{}{}", finished.stdout, validated.stdout);
    }
    finished
}

#[test]
fn each_kind_of_job_gives_its_config() {
    for files in JOBS {
        let finished = import(&folder(files, |text| text), files).assert_success();
        let comments = finished.stdout.replace("\n#   ", " ");
        assert!(finished.stderr.lines().all(|line| comments.contains(&format!("\n# {line}\n"))), "{finished:?}");
        insta::assert_snapshot!(files[0], finished.stdout);
    }
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: String| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for files in JOBS {
        let expected = import(&folder(files, |text| text), files).stdout;
        assert_eq!(import(&folder(files, windows), files).stdout, expected);
        assert_eq!(import(&folder(files, utf16), files).stdout, expected);
    }
}

#[test]
fn a_users_text_stays_text() {
    let edit = |text: String| {
        let text = text.replace("'lake/orders'", "'lake/${env:HOME}: #''x''\"'");
        text.replace("'parallelism.default'", "'a\nsource.format: json'")
    };
    let job = folder(&["shop.sql"], edit);
    import(&job, &["shop.sql"]).assert_success();
    let shown: Vec<serde_json::Value> = serde_json::from_str(&job.run("show", &["--format=json"]).stdout).unwrap();
    let value = |key: &str| shown.iter().find(|entry| entry["key"] == key).unwrap()["value"].clone();
    assert_eq!(value("sinks.hudi.path"), "lake/${env:HOME}: #'x'\"");
    assert_eq!(value("source.format"), "debezium-json");
}

#[test]
fn a_scripts_variable_stays_one_unless_it_is_quoted() {
    let path = |written: &str| {
        let job = folder(&STREAMER, |text| text.replace("${LAKE}/$TABLE", written));
        let config = import(&job, &STREAMER).assert_success().stdout;
        config.lines().find_map(|line| line.strip_prefix("    path: ")).unwrap().to_owned()
    };
    assert_eq!(path("\"s3://$BUCKET/it's/${TABLE}\""), "s3://${env:BUCKET}/it's/trips");
    assert_eq!(path("'lake/${TABLE}'/\\$TABLE"), "lake/$${TABLE}/$TABLE");
}

#[test]
fn an_offset_reset_is_kept_only_where_flink_heeds_it() {
    for (mode, is_kept) in [("group-offsets", true), ("latest-offset", false)] {
        let job = Job::new("");
        let script = format!(
            "CREATE TABLE a (id INT) WITH ('connector' = 'kafka', 'topic' = 'a', 'format' = 'json',
                'properties.bootstrap.servers' = 'localhost:9092', 'properties.group.id' = 'a',
                'properties.auto.offset.reset' = 'latest', 'scan.startup.mode' = '{mode}');
            CREATE TABLE b (id INT PRIMARY KEY NOT ENFORCED) WITH ('connector' = 'hudi', 'path' = 'b');
            INSERT INTO b SELECT * FROM a;"
        );
        job.write("job.sql", script);
        let config = import(&job, &["job.sql"]).assert_success().stdout;
        assert_eq!(config.contains("\n  properties.auto.offset.reset: latest\n"), is_kept, "{config}");
    }
}

#[test]
fn a_readers_option_that_decides_the_rows_is_a_task() {
    let edit = |text: String| text.replace("hostname: db.internal", "debezium.column.exclude.list: shop.users.card");
    let finished = import(&folder(&["pipeline.yaml"], edit), &["pipeline.yaml"]).assert_success();
    assert!(finished.stderr.contains("to do: pipeline.yaml:3: `debezium.column.exclude.list`"), "{finished:?}");
}

#[test]
fn only_a_switch_of_the_metastore_asks_for_its_address() {
    for (switch, is_asked) in [("hive_sync.enable", true), ("compaction.async.enabled", false)] {
        let job = folder(&["shop.sql"], |text| text.replace("'write.tasks' = '8'", &format!("'{switch}' = 'true'")));
        let config = import(&job, &["shop.sql"]).assert_success().stdout;
        assert_eq!(config.contains("HIVE_METASTORE_URIS"), is_asked, "{config}");
    }
}

#[test]
fn other_commands_point_to_import() {
    for file in JOBS.map(|files| files[0]) {
        let job = folder(&[file], |text| text);
        for command in ["validate", "run", "show"] {
            let finished = process::run(anabranch().current_dir(job.path("")).args([command, file])).assert_code(2);
            let output = finished.stdout + &finished.stderr;
            assert!(output.contains("anabranch import") && !output.contains(SECRET), "{output}");
            assert_eq!(output.matches("error[").count(), 1, "{output}");
        }
    }
}
