//! `init`, `explain`, `schema`, `completions` and `man`.

use std::{fs, io, process::Stdio};

use serde_json::Value;

use crate::support::{
    job::{Job, anabranch},
    process::{self, Finished},
};

fn run(arguments: &[&str]) -> Finished {
    process::run(anabranch().args(arguments))
}

/// The types of each role, from the titles of the reference.
fn types_of(role: &str) -> Vec<String> {
    let reference = run(&["explain", "--all", "--format", "markdown"]).assert_success().stdout;
    let types = reference.lines().filter_map(|line| line.strip_prefix("# ")?.strip_suffix(role));
    types.map(|name| name.trim().to_lowercase()).collect()
}

#[test]
fn init_writes_a_valid_config_for_every_source_with_every_sink() {
    let sources = types_of("source");
    let sinks = types_of("sink").join(",");
    assert!(sources.contains(&"file".into()) && sinks.contains("hudi"));
    for source in sources {
        let config = run(&["init", "--source", &source, "--sink", &sinks]).assert_success().stdout;
        assert!(config.contains(&format!("type: {source}")) && config.contains("  # "), "{config}");
        let job = Job::new(&config).with_variables(vec![("DB_PASSWORD", "hunter2".into())]);
        assert_eq!(job.run("validate", &["--strict"]).stdout, "Checked 1 job: no problems.\n", "{config}");
    }
}

#[test]
fn init_replaces_no_file() {
    let job = Job::new("mine");
    let init = |name| process::run(anabranch().args(["init", "--output"]).arg(job.path(name)));
    assert!(init("job.yaml").assert_code(1).stderr.contains("cannot create"));
    init("new.toml").assert_code(2);
    init("new.yaml").assert_success();
    assert_eq!(fs::read_to_string(job.path("job.yaml")).unwrap(), "mine");
    assert_eq!(fs::read_to_string(job.path("new.yaml")).unwrap(), run(&["init"]).stdout);
}

#[test]
fn explain_takes_a_key_with_or_without_its_path() {
    insta::assert_snapshot!(run(&["explain", "memory-limit"]).assert_success().stdout);
    for (topic, start) in [
        ("table.type", "sinks.<name>.table.type (hudi sink)"),
        ("sinks.lake.tables.orders.table.type", "sinks.<name>.table.type (hudi sink)"),
        ("source.properties.max.poll.records", "source.properties.max.poll.records (kafka source)"),
        ("properties.client.id", "source.properties (kafka source)"),
        ("hudi", "Hudi sink\n"),
        ("hoodie.metadata.enable", "`hoodie.metadata.enable` is not a parameter"),
        ("same-target", "Two sinks"),
    ] {
        let text = run(&["explain", topic]).assert_success().stdout;
        assert!(text.starts_with(start), "{topic}: {text}");
    }
    assert!(
        run(&["explain", "sinks.lake.comit-interval"])
            .assert_code(2)
            .stderr
            .contains("did you mean `commit-interval`?")
    );
}

#[test]
fn every_parameter_is_described() {
    let reference = run(&["explain", "--all", "--format", "markdown"]).assert_success().stdout;
    assert!(reference.contains("| Parameter | Type | Required | Default | Description |"));
    assert_eq!(reference.lines().find(|line| line.ends_with("|  |")), None);
    let schema: Value = serde_json::from_str(&run(&["schema"]).assert_success().stdout).unwrap();
    let limit = &schema["$defs"]["job.memory-limit"];
    assert_eq!((&limit["default"], &limit["minimum"]), (&"256mb".into(), &(64 << 20).into()));
}

#[test]
fn every_command_is_described() {
    let help = run(&["--help"]).assert_success().stdout;
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let described = Vec::from_iter(commands.map(|line| line.split_whitespace().count() > 1));
    assert!(!described.is_empty() && !described.contains(&false), "{help}");
}

#[test]
fn completions_and_the_man_page_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&["completions", shell]).assert_success().stdout.contains("strict"), "{shell}");
    }
    let page = run(&["man"]).assert_success().stdout;
    assert!(page.contains(".SH \"ANABRANCH VALIDATE\"") && page.contains(r"\-\-strict"), "{page}");
}

#[test]
fn a_closed_stdout_is_no_failure_and_a_full_disk_is() {
    for arguments in [&["schema"][..], &["explain", "--all"], &["init"], &["completions", "bash"], &["man"]] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let status = |stdout: Stdio| anabranch().args(arguments).stdout(stdout).stderr(Stdio::null()).status().unwrap();
        assert_eq!(status(writer.into()).code(), Some(0), "{arguments:?}");
        if let Ok(full) = fs::OpenOptions::new().write(true).open("/dev/full") {
            assert_eq!(status(full.into()).code(), Some(1), "{arguments:?}");
        }
    }
}

#[test]
fn a_parameter_that_is_offered_in_place_of_another_tools_option_exists() {
    let reference = run(&["explain", "--all", "--format", "markdown"]).assert_success().stdout;
    let offered: Vec<_> = reference.split("| use `").skip(1).filter_map(|rest| rest.split('`').next()).collect();
    assert!(offered.contains(&"table.type"));
    for key in offered {
        assert!(run(&["explain", key]).assert_success().stdout.contains("Required:"), "{key}");
    }
}
