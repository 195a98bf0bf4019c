//! No output holds a secret, even when the line in error does.

use super::{FILE_JOB, KAFKA_JOB, problems};
use crate::support::{job::Job, process};

const SECRET: &str = "hunter2-sesame";

/// Runs every command that prints a config or its problems.
#[track_caller]
fn assert_kept(job: &Job, arguments: &[&str], variables: &[(&str, &str)]) {
    for (subcommand, format) in [("validate", "human"), ("validate", "sarif"), ("show", "human"), ("show", "json")] {
        let mut command = job.command(subcommand, &[arguments, &["--format", format]].concat());
        let finished = process::run(command.envs(variables.iter().copied()));
        assert!(matches!(finished.code, Some(0 | 2)), "{finished:?}");
        let output = finished.stdout + &finished.stderr;
        assert!(!output.contains("hunter2") && !output.contains("sesame"), "{output}");
    }
}

#[test]
fn a_secret_in_a_file_is_never_printed() {
    for (extension, text) in [
        ("yaml", "source.properties.sasl.password: SECRET"),
        ("yaml", "source.properties.sasl.pasword: SECRET"),
        ("yaml", "source.sasl.password: SECRET"),
        ("yaml", "cluster.properties.sasl.password: SECRET"),
        ("yaml", "sorce: {properties: {sasl: {password: SECRET}}}"),
        ("yaml", "source.properties: {sasl.password: SECRET, max.poll.records: many}"),
        ("yaml", "source.properties: {sasl.password: [SECRET]}"),
        ("yaml", "source.properties: {sasl.password: SECRET, sasl.password: SECRET}"),
        ("yaml", "source.properties: {sasl.password:SECRET}"),
        ("yaml", "source.properties:\n  sasl.password:SECRET"),
        ("yaml", "source.properties.sasl.password: \"SECRET"),
        ("yaml", "source.properties.sasl.password: *SECRET"),
        ("yaml", "source.properties.sasl.password: !SECRET"),
        ("yaml", "source.properties.sasl.password: a${SECRET}"),
        ("yaml", "source.properties.sasl.password: ${env:ANABRANCH_UNSET:-SECRET}"),
        ("yaml", "source.properties.sasl.password: SECRET: x"),
        ("yaml", "source.properties.ssl.key.pem: |\n    BEGIN\n  SECRET\n    END"),
        ("yaml", "source.properties.sasl.jaas.config: 'Plain required password=\"SECRET\";'"),
        ("yaml", "source.properties.sasl.jas.config: 'Plain required password=\"SECRET\";'"),
        ("yaml", "source.properties.sasl.jas.config: \"Plain required password=\\\"SECRET\\\";\""),
        ("yaml", "{x-pw: &pw SECRET, nmae: a, source.properties.sasl.password: *pw}"),
        ("yaml", "nmae: a  # the password was SECRET"),
        ("yaml", "state: ftp://me:SECRET@host/state"),
        ("yaml", "stat: ftp://me:SECRET@host/state"),
        ("yaml", "state: \"ftp://me:SECRET@host/state"),
        ("yaml", "profiles.idle.source.properties: {sasl.password: SECRET, max.poll.records: many}"),
        ("json", r#"{"source": {"properties": {"sasl.password": "SECRET"}, "tpoic": 1}}"#),
        ("json", r#"{"source": {"properties": {"sasl.password": SECRET}}}"#),
        ("toml", "source.properties.sasl.password = SECRET"),
        ("toml", "source.properties = { sasl.password = 'SECRET', sasl.password = 'SECRET' }"),
        ("properties", "source.sasl.password SECRET"),
        ("properties", "source.properties.sasl.password=SECRET\\uZZZZ"),
        ("conf", "source.properties.sasl.password=SECRET"),
    ] {
        let job = Job::new(KAFKA_JOB);
        let name = format!("layer.{extension}");
        job.write(&name, text.replace("SECRET", SECRET));
        assert_kept(&job, &[&name], &[]);
    }
}

#[test]
fn a_secret_in_another_layer_is_never_printed() {
    let job = Job::new(KAFKA_JOB);
    for assignment in ["source.properties.sasl.password=", "source.sasl.password=", "source.properties.sasl.password:"]
    {
        assert_kept(&job, &["--set", &format!("{assignment}{SECRET}")], &[]);
    }
    for name in ["ANABRANCH__SOURCE__PROPERTIES__SASL__PASSWORD", "ANABRANCH__SOURCE__SASL__PASSWORD"] {
        assert_kept(&job, &[], &[(name, SECRET)]);
    }
}

#[test]
fn what_a_reference_gives_is_never_printed() {
    let job = Job::new(KAFKA_JOB);
    let awkward = format!("{SECRET}/\"\\é, {SECRET}!");
    job.write("secret.txt", format!("{awkward}\n"));
    for key in
        ["name", "time-zone", "memory-limit", "source.format", "source.topic", "source.properties.security.protocol"]
    {
        for reference in ["${env:VALUE}", "${file:secret.txt}"] {
            assert_kept(&job, &["--set", &format!("{key}={reference}")], &[("VALUE", &awkward)]);
        }
    }
}

#[test]
fn the_errors_of_a_run_are_masked_too() {
    let job = Job::new(&FILE_JOB.replace("./in", "./${file:secret.txt}/in"));
    job.write("secret.txt", format!("{SECRET}\r\n"));
    let stderr = job.run_once().assert_code(1).stderr;
    assert!(stderr.contains("/***/in") && !stderr.contains(SECRET), "{stderr}");
    job.write(&format!("{SECRET}/in/orders.jsonl"), r#"{"id": 1}"#);
    let stderr = process::run(job.command("run", &["--once"]).env("ANABRANCH_LOG", "trace")).assert_success().stderr;
    assert!(!stderr.contains(SECRET), "{stderr}");
}

#[test]
fn reports_on_stdout_are_masked_too() {
    let job =
        Job::new(&FILE_JOB.replace("./lake", "./${file:secret.txt}").replace("[id]", "[id]\n    columns: {id: int}"));
    job.write("secret.txt", SECRET);
    for subcommand in ["create", "compact"] {
        let finished = job.run(subcommand, &[]).assert_success();
        assert!(!(finished.stdout + &finished.stderr).contains(SECRET), "{subcommand}");
    }
    assert!(job.path(SECRET).join("orders").exists());
}

#[test]
fn strict_fails_a_secret_that_is_written_out_and_passes_a_reference() {
    let sasl = "source.properties: {security.protocol: SASL_PLAINTEXT, sasl.mechanism: PLAIN}";
    let plain = format!("{sasl}\nsource.properties.sasl.username: app");
    let avro = "source.format: avro-confluent";
    let registry = format!("{avro}\nsource.avro-confluent.url: https://127.0.0.1:1");
    let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="SECRET";"#;
    for (others, key, value) in [
        (&*plain, "source.properties.sasl.password", "SECRET"),
        ("", "profiles.idle.source.properties.sasl.password", "SECRET"),
        (sasl, "source.properties.sasl.jaas.config", jaas),
        (&registry, "source.avro-confluent.basic-auth.user-info", "app:SECRET"),
        (avro, "source.avro-confluent.url", "https://app:SECRET@127.0.0.1:1"),
    ] {
        let job = Job::new(KAFKA_JOB).with_variables(vec![("PW", SECRET.into())]);
        let write =
            |secret: &str| job.write("layer.yaml", format!("{others}\n{key}: '{}'", value.replace("SECRET", secret)));
        for literal in [SECRET, &format!("${{env:PW:-{SECRET}}}")] {
            write(literal);
            let found = problems(&job, &["layer.yaml"]);
            assert!(matches!(&found[..], [one] if one.starts_with("literal-secret ")), "{key}: {found:?}");
            job.run("validate", &["layer.yaml"]).assert_success();
            let report = job.run("validate", &["layer.yaml", "--strict"]).assert_code(2).stdout;
            assert!(report.contains("${env:NAME}") && !report.contains("sesame"), "{report}");
        }
        write("${env:PW}");
        job.run("validate", &["layer.yaml", "--strict"]).assert_success();
    }

    let job = Job::new(KAFKA_JOB);
    job.write("layer.yaml", format!("{plain}\ntables.orders.columns.password: string"));
    job.run("validate", &["layer.yaml", "--strict", "--set=source.properties.sasl.password=x"]).assert_code(2);
    let job = job.with_variables(vec![("ANABRANCH__SOURCE__PROPERTIES__SASL__PASSWORD", SECRET.into())]);
    job.run("validate", &["layer.yaml", "--strict"]).assert_success();
}
