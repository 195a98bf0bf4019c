//! Kerberos for HBase, its ZooKeeper and its gateway, with a real KDC, read back by HBase's own client.

use std::path::Path;

use serde_json::Value;

use super::{CREATING, Serving, TYPED, Way, gone, put, row};
use crate::support::{
    hbase::Cluster,
    kerberos::{Kdc, REALM},
    process::Signal,
};

const KERBEROS: &str = "properties.hbase.security.authentication: kerberos";
const PROTECTION: &str = "properties.hbase.rpc.protection";

fn login(keytab: &Path, principal: &str) -> String {
    format!("security.kerberos.login.keytab: '{}', security.kerberos.login.principal: {principal}", keytab.display())
}

fn job(way: &Way, settings: &str, variables: Vec<(&'static str, String)>) -> Serving {
    let serving = way.job(TYPED, &format!("{CREATING}, {settings}"));
    Serving { job: serving.job.with_variables(variables), ..serving }
}

/// Calls and replies are several times the 64 KB that one wrapped message may hold.
#[track_caller]
fn assert_replicates(job: &Serving) {
    let text = |id: i64| format!("{id}-").repeat(20_000);
    job.load(&(0..10).map(|id| put(id, &text(id))).chain([gone(0)]).collect::<Vec<_>>());
    job.assert_rows(&(1..10).map(|id| row(id, &text(id))).collect::<Vec<Value>>());
}

/// Without `--once`, a job that retried would never end.
#[track_caller]
fn assert_stops(job: &Serving, message: &str) {
    job.add(&[put(1, "a")]);
    let log = job.run("run", &[]).assert_code(1).stderr;
    assert!(log.contains(message) && !log.contains("retrying"), "{log}");
}

/// One cluster serves all cases, since it takes long to start.
#[test]
#[ignore = "needs HBase and a KDC"]
fn a_secured_cluster_takes_kerberos_and_nothing_weaker() {
    let kdc = Kdc::start();
    let cluster = Cluster::secured(&kdc, &["hbase.rpc.protection=authentication,integrity,privacy"]);
    let native = Way::to(&cluster, None);
    each_protection_is_the_one_that_the_server_sees(&kdc, &native);
    the_site_file_gives_what_the_sink_leaves_out(&kdc, &native);
    a_wrong_login_is_one_clear_error(&kdc, &native);
    an_absent_kdc_is_an_outage(&kdc, &native);
    the_gateway_takes_kerberos(&kdc, &native);
}

fn each_protection_is_the_one_that_the_server_sees(kdc: &Kdc, way: &Way) {
    for (user, setting, expected) in [
        ("plain", format!("{PROTECTION}: authentication"), "auth"),
        ("signing", format!("{PROTECTION}: 'integrity,privacy'"), "auth-int"),
        ("sealing", "properties.zookeeper.sasl.client: true".into(), "auth-conf"),
    ] {
        assert_replicates(&job(way, &format!("{}, {setting}", login(&kdc.keytab(&[user]), user)), kdc.variables()));
        assert_eq!(way.cluster.protections_of(user), [expected]);
    }
}

fn the_site_file_gives_what_the_sink_leaves_out(kdc: &Kdc, native: &Way) {
    let by_site = |path: &Path| Way { cluster: native.cluster.clone(), transport: format!("hbase-site: {path:?}") };
    let way = by_site(&native.cluster.site());
    let keytab = kdc.keytab(&["cached"]);
    let after_kinit = kdc.variables_after_kinit(&keytab, "cached");
    assert_replicates(&job(&way, "", after_kinit.clone()));
    assert_eq!(way.cluster.protections_of("cached"), ["auth"]);
    job(&way, &format!("{PROTECTION}: privacy"), after_kinit).run("validate", &["--connect"]).assert_success();
    assert_eq!(way.cluster.protections_of("cached"), ["auth", "auth-conf"]);

    let absent = job(&by_site(Path::new("absent.xml")), "", kdc.variables());
    absent.run("validate", &["--strict"]).assert_success();
    assert_stops(&absent, "absent.xml: cannot read it");
}

fn a_wrong_login_is_one_clear_error(kdc: &Kdc, way: &Way) {
    let keytab = kdc.keytab(&["alice", "other/localhost"]);
    let alice = |setting: &str| format!("{}, {setting}", login(&keytab, "alice"));
    let refusal = "it refuses the Kerberos login";
    for (settings, message) in [
        (String::new(), "it demands a login"),
        (KERBEROS.into(), "run `kinit`, or give a keytab"),
        (alice("properties.zookeeper.sasl.client: false"), "it demands a login"),
        (alice("properties.zookeeper.server.principal: other/localhost"), refusal),
        (alice("properties.hbase.master.kerberos.principal: other/_HOST"), refusal),
        (
            alice("properties.hbase.regionserver.kerberos.principal: absent/_HOST"),
            &format!("absent/localhost@{REALM} not found in Kerberos database"),
        ),
        (
            alice("properties.hbase.security.authentication: simple, properties.zookeeper.sasl.client: true"),
            "Authentication is required",
        ),
    ] {
        assert_stops(&job(way, &settings, kdc.variables()), message);
    }
}

fn an_absent_kdc_is_an_outage(kdc: &Kdc, way: &Way) {
    let job = job(way, &format!("{}, commit-interval: 100ms", login(&kdc.keytab(&["bob"]), "bob")), kdc.variables());
    job.add(&[put(1, "a")]);
    kdc.kill();
    let mut running = job.spawn(&[]);
    running.wait_for_log("Cannot contact any KDC");
    kdc.start_killed();
    running.wait_until("the row", || job.checkpoint()["position"]["splits"][0]["offset"] == 1);
    running.stop(Signal::TERM).assert_success();
    job.assert_rows(&[row(1, "a")]);
}

fn the_gateway_takes_kerberos(kdc: &Kdc, native: &Way) {
    let way = Way::to(&native.cluster, Some("thrift"));
    let keytab = kdc.keytab(&["carol"]);
    let carol = |principal: &str, protection: &str| {
        let gateway = format!("properties.hbase.thrift.kerberos.principal: {principal}");
        let settings =
            format!("{}, {gateway}, properties.hbase.thrift.security.qop: {protection}", login(&keytab, "carol"));
        job(&way, &settings, kdc.variables())
    };
    assert_replicates(&carol("hbase/localhost", "privacy"));
    assert_stops(&carol("hbase/localhost", "integrity"), "offers the protection `privacy`, but the settings ask");
    assert_stops(&carol("other/localhost", "privacy"), "it refuses the Kerberos login");
    let log = job(&way, "", kdc.variables()).run("create", &[]).assert_code(1).stderr;
    assert!(log.contains("whether it needs Kerberos"), "{log}");
}

#[test]
#[ignore = "needs HBase and a KDC"]
fn a_cluster_without_kerberos_is_refused_when_the_settings_ask_for_it() {
    let kdc = Kdc::start();
    let way = Way::native();
    let alice = login(&kdc.keytab(&["alice", "hbase/localhost", "zookeeper/127.0.0.1"]), "alice");
    assert_stops(&job(&way, &alice, kdc.variables()), "it does not offer Kerberos");
    let settings = format!("{alice}, properties.zookeeper.sasl.client: true");
    assert_stops(&job(&way, &settings, kdc.variables()), "the Kerberos login for zookeeper/127.0.0.1");
}
