//! Kerberos, TLS and tokens, on real clusters with a real KDC, read back by the `kudu` tool.

use std::{path::Path, process::Command, time::Duration};

use serde_json::json;

use crate::support::{
    job::{CONFIG, Job},
    kerberos::{Kdc, REALM},
    kudu::Cluster,
    process::{self, Running, Signal},
    rows,
};

const KEYTAB: &str = "security.kerberos.login.keytab";
const PRINCIPAL: &str = "security.kerberos.login.principal";
const STRICT: [&str; 2] = ["all:--rpc_authentication=required", "all:--rpc_encryption=required"];

fn login(keytab: &Path, principal: &str) -> String {
    format!("{KEYTAB}: '{}', {PRINCIPAL}: {principal}", keytab.display())
}

/// Writes the files in `in/` to the table `t`. `settings` are entries of a YAML map in flow style.
fn loader(cluster: &Cluster, settings: &str, variables: Vec<(&'static str, String)>) -> Job {
    let job = Job::new(&format!(
        "state: ./state\nsource: {{type: file, path: ./in, format: debezium-json, monitor-interval: 20ms}}\n\
         tables: {{t: {{from: in, key: [id], columns: {{id: bigint}}}}}}\n\
         sinks: {{s: {{type: kudu, masters: '{}', create-table: true, commit-interval: 100ms, {settings}}}}}\n",
        cluster.masters()
    ));
    add(&job, 1);
    job.with_variables(variables)
}

fn add(job: &Job, id: i64) {
    job.write_at_once(&format!("in/{id}.jsonl"), rows::lines(&[rows::upsert(json!({"id": id}))]));
}

/// By the official C++ client.
fn ids(cluster: &Cluster, table: &str) -> Vec<i64> {
    let printed = cluster.tool("table", "scan", &[table]);
    let id = |line: &str| line.strip_prefix("(int64 id=")?.strip_suffix(')')?.parse().ok();
    let mut ids: Vec<_> = printed.lines().filter_map(id).collect();
    ids.sort();
    ids
}

/// Adds the next row, and waits until the running job has written it.
#[track_caller]
fn replicate(job: &Job, running: &mut Running, cluster: &Cluster, id: i64) {
    add(job, id);
    await_rows(running, cluster, id);
}

#[track_caller]
fn await_rows(running: &mut Running, cluster: &Cluster, count: i64) {
    running.wait_until("the table", || cluster.table("t").exists());
    running.wait_until("the rows", || ids(cluster, "t") == (1..=count).collect::<Vec<_>>());
}

/// How a server describes such a login.
fn by_kerberos(user: &str) -> String {
    format!("{{username='{user}', principal='{user}@{REALM}'}}")
}

/// Without `--once`, a job that retried would never end.
#[track_caller]
fn assert_stops(job: &Job, message: &str) {
    let log = job.run("run", &[]).assert_code(1).stderr;
    assert!(log.contains(message) && !log.contains("retrying"), "{log}");
}

fn with_debug_log(mut variables: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
    variables.push(("ANABRANCH_LOG", "debug".into()));
    variables
}

#[test]
#[ignore = "needs Kudu and a KDC"]
fn two_secured_clusters_are_each_reached_with_their_own_login() {
    let kdc = Kdc::start();
    let alice = kdc.keytab(&["alice"]);
    let bob = kdc.keytab(&["bob"]);
    let source = Cluster::secured(&kdc, "kudu", &[&STRICT[..], &["all:--user_acl=alice"]].concat());

    // The token spares the tablet server's ticket, and names the user without a principal.
    let settings = format!("{}, kudu.encryptionPolicy: REQUIRED", login(&alice, "alice"));
    let job = loader(&source, &settings, kdc.variables());
    let mut running = job.spawn(&[]);
    replicate(&job, &mut running, &source, 2);
    assert_eq!(source.logins("tserver-0", "alice"), ["{username='alice'}, encrypted"]);
    assert_eq!(source.logins("master-0", "alice"), [by_kerberos("alice") + ", encrypted"]);
    running.stop(Signal::TERM).assert_success();

    // This tablet server's certificate is not from the master's authority, so it must not be shown a token.
    let key = job.path("key.pem");
    let certificate = job.path("certificate.pem");
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey rsa:2048 -sha384 -nodes -subj /CN=outside -days 2".split(' '));
    process::run(openssl.arg("-keyout").arg(&key).arg("-out").arg(&certificate)).assert_success();
    let own_certificate = [
        format!("--rpc_private_key_file={}", key.display()),
        format!("--rpc_certificate_file={}", certificate.display()),
        format!("--rpc_ca_certificate_file={}", certificate.display()),
    ];
    let flags = [&STRICT[..], &["all:--user_acl=bob"], &own_certificate.each_ref().map(String::as_str)].concat();
    let sink = Cluster::secured(&kdc, "standby", &flags);
    let copy = Job::new(&format!(
        "state: ./state\nsource: {{type: kudu, masters: '{}', safety-margin: 0, {}}}\ntables: {{t: {{}}}}\n\
         sinks: {{s: {{type: kudu, masters: '{}', create-table: true, kudu.saslProtocolName: standby, {}}}}}\n",
        source.masters(),
        login(&alice, "alice"),
        sink.masters(),
        login(&bob, &format!("bob@{REALM}")),
    ))
    .with_variables(kdc.variables());
    let mut running = copy.spawn(&[]);
    // The `kudu` tool cannot scan such a server. One row is the table's role.
    running.wait_until("the rows", || sink.metric("tserver-0", "live_row_count") == 3);
    assert_eq!(sink.logins("tserver-0", "bob"), [by_kerberos("bob")]);
    running.stop(Signal::TERM).assert_success();
    assert_eq!(rows::ids(copy.read("s", "t")), [1, 2]);

    // Kudu's own job takes the ticket cache, or the same parameters as flags.
    let flat = |suffix: &str, variables: Vec<_>, flags: &[&str]| {
        let job = Job::new(&format!(
            "job.sourceMasterAddresses: '{0}'\njob.sinkMasterAddresses: '{0}'\njob.tableName: t\n\
             job.tableSuffix: {suffix}\njob.checkpointsDirectory: ./state\njob.createTable: true\n\
             reader.safety-margin: 0\n",
            source.masters()
        ));
        job.with_variables(variables).run("run", &[&["--once"], flags].concat()).assert_success();
        assert_eq!(ids(&source, &format!("t{suffix}")), [1, 2]);
    };
    flat("_cached", kdc.variables_after_kinit(&alice, "alice"), &[]);
    let flags = [&format!("--{KEYTAB}"), alice.to_str().unwrap(), &format!("--{PRINCIPAL}"), "alice"];
    flat("_keyed", kdc.variables(), &flags);

    let outdated = kdc.keytab(&["carol"]);
    kdc.keytab(&["carol"]);
    for (settings, message) in [
        (String::new(), "from the ticket cache (run `kinit`, or give a keytab)".to_owned()),
        (login(&job.path("absent"), "alice"), "absent: cannot read the keytab: No such file".into()),
        (login(&alice, "bob"), format!("Keytab contains no suitable keys for bob@{REALM}")),
        (login(&outdated, "carol"), "cannot log in to Kerberos as carol with the keytab".into()),
        (login(&bob, "bob"), "unauthorized access to method".into()),
        (format!("{}, kudu.saslProtocolName: other", login(&alice, "alice")), "ticket for other/127.0.0.1".into()),
    ] {
        assert_stops(&loader(&source, &settings, kdc.variables()), &message);
    }
}

#[test]
#[ignore = "needs Kudu and a KDC"]
fn a_long_job_outlives_its_tickets_and_tokens_and_an_outage_of_the_kdc() {
    let kdc = Kdc::start();
    let lifetimes = ["master:--authn_token_validity_seconds=4", "master:--authz_token_validity_seconds=4"];
    let cluster = Cluster::secured(&kdc, "kudu", &[&STRICT[..], &lifetimes].concat());
    let keytab = kdc.keytab_with_lifetime(&["alice"], Duration::from_secs(6));
    let job = loader(&cluster, &login(&keytab, "alice"), with_debug_log(kdc.variables()));

    kdc.kill();
    let mut running = job.spawn(&[]);
    running.wait_for_log("Cannot contact any KDC");
    kdc.start_killed();
    await_rows(&mut running, &cluster, 1);

    let logins = kdc.tickets_granted("alice");
    let cached = kdc.variables_after_kinit(&kdc.keytab_with_lifetime(&["bob"], Duration::from_secs(30)), "bob");
    let other = loader(&cluster, "table-name: other", cached);
    let mut without_keytab = other.spawn(&[]);
    without_keytab.wait_until("a renewal of the ticket in the cache", || kdc.tickets_granted("bob") >= 2);

    // A login comes when half of a ticket's life is over, so four more span more than a ticket's life and a token's.
    running.wait_until("more logins", || kdc.tickets_granted("alice") >= logins + 4);
    let before = running.stderr().len();
    cluster.kill("tserver-0");
    cluster.start_killed();
    // Until it has heard from the master, which a scan waits for, it takes no tokens.
    assert_eq!(ids(&cluster, "t"), [1]);
    replicate(&job, &mut running, &cluster, 2);
    add(&other, 2);
    without_keytab.wait_until("the other job's row", || ids(&cluster, "other") == [1, 2]);
    let log = running.stop(Signal::TERM).assert_success().stderr;
    let (_, later) = log[before..].split_once("Kerberos in place of a token").expect(&log);
    assert!(later.contains("Kudu issued an authentication token"), "{log}");
}

#[test]
#[ignore = "needs Kudu and a KDC"]
fn a_server_that_offers_less_than_the_settings_require_is_refused() {
    let kdc = Kdc::start();
    let alice = kdc.keytab(&["alice"]);
    for settings in [login(&alice, "alice"), "kudu.requireAuthentication: true".into()] {
        assert_stops(&loader(&Cluster::shared(), &settings, kdc.variables()), "the server does not offer Kerberos");
    }
    let plain = Cluster::private(1, &["all:--rpc_encryption=disabled", "all:--rpc_authentication=disabled"]);
    for settings in [login(&alice, "alice"), "kudu.encryptionPolicy: REQUIRED_REMOTE".into()] {
        assert_stops(&loader(&plain, &settings, kdc.variables()), "the server does not offer TLS");
    }

    // This one would take a bare name too.
    let lax = Cluster::secured(&kdc, "kudu", &[]);
    assert_stops(&loader(&lax, "kudu.requireAuthentication: true", kdc.variables()), "run `kinit`");

    // With no demands, a job uses a ticket if there is one.
    loader(&lax, "table-name: nameless", kdc.variables()).run_once().assert_success();
    assert_eq!(ids(&lax, "nameless"), [1]);
    let job = loader(&lax, "", kdc.variables_after_kinit(&alice, "alice"));
    let mut running = job.spawn(&[]);
    await_rows(&mut running, &lax, 1);
    assert_eq!(lax.logins("master-0", "alice"), [by_kerberos("alice")]);
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let job = Job::new("");
    for (settings, message) in [
        (format!("{KEYTAB}: a.keytab"), "a keytab needs `security.kerberos.login.principal`"),
        (format!("{PRINCIPAL}: alice, kudu.requireAuthentication: false"), "authentication is always required"),
    ] {
        let source = format!("source: {{type: kudu, masters: a, {settings}}}");
        job.write(CONFIG, format!("state: s\n{source}\ntables: {{t: {{}}}}\nsinks: {{s: {{type: kudu, masters: b}}}}"));
        let report = job.run("validate", &[]).assert_code(2).stdout;
        assert!(report.contains(message), "{report}");
    }
}
