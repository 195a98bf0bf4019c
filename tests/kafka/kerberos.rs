//! SASL GSSAPI, against a real broker and a real KDC.

use std::{fs, path::Path, process::Command, time::Duration};

use super::{
    await_rows, row,
    security::{assert_reads, assert_refused, job},
};
use crate::support::{
    job::{ANABRANCH, CONFIG},
    kafka::{PrivateBroker, Topic},
    kerberos::{Kdc, REALM},
    lake::Lake,
    process::{self, Signal},
};

const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";
const SHARED_INSTANCE: &str = "hadoop.anabranch.test";

struct Site {
    topic: Topic,
    broker: PrivateBroker,
    kdc: Kdc,
}

impl Site {
    fn start() -> Self {
        let kdc = Kdc::start();
        let own = "kafka/127.0.0.1";
        let shared = format!("queue/{SHARED_INSTANCE}");
        let keytab = kdc.keytab(&[own, &shared]);
        let [key, certificate, key_store] =
            ["key.pem", "trust.pem", "broker.pem"].map(|file| kdc.config().with_file_name(file));
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
        openssl.args(["-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"]);
        process::run(openssl.arg("-keyout").arg(&key).arg("-out").arg(&certificate)).assert_success();
        fs::write(&key_store, [key, certificate].map(|file| fs::read(file).unwrap()).concat()).unwrap();
        let mut settings = vec![
            "ssl.keystore.type=PEM".to_owned(),
            format!("ssl.keystore.location={}", key_store.display()),
            "sasl.enabled.mechanisms=GSSAPI".into(),
            "listener.name.brief.gssapi.connections.max.reauth.ms=3000".into(),
            "num.network.threads=1".into(),
        ];
        for (listener, principal) in [("own", own), ("sealed", own), ("brief", own), ("shared", &shared)] {
            let (service, _) = principal.split_once('/').unwrap();
            let login =
                format!("{} storeKey=true isInitiator=false serviceName={service}", from_keytab(&keytab, principal));
            settings.push(format!("--listener={}:{}", listener.to_uppercase(), protocol_of(listener)));
            settings.push(format!("listener.name.{listener}.gssapi.sasl.jaas.config={login};"));
        }
        let broker =
            PrivateBroker::secured(&settings, &format!("-Djava.security.krb5.conf={}", kdc.config().display()));
        let topic = broker.create_topic("rows", 1);
        topic.produce((0..3).map(row));
        Self { topic, broker, kdc }
    }

    /// It has no ticket of its own.
    fn job(&self, listener: &str, properties: &[&str]) -> Lake {
        let properties = properties.iter().map(|&text| text.to_owned());
        let properties = properties.chain([format!("security.protocol={}", protocol_of(listener))]);
        job(&self.topic, &self.broker.listener(listener), &properties.collect::<Vec<_>>())
            .with_variables(self.kdc.variables())
    }
}

fn protocol_of(listener: &str) -> &'static str {
    if listener.eq_ignore_ascii_case("sealed") { "SASL_SSL" } else { "SASL_PLAINTEXT" }
}

fn from_keytab(keytab: &Path, principal: &str) -> String {
    format!(r#"{MODULE} useKeyTab=true keyTab="{}" principal="{principal}@{REALM}""#, keytab.display())
}

fn jaas(keytab: &Path, principal: &str) -> String {
    format!("sasl.jaas.config={};", from_keytab(keytab, principal))
}

#[test]
#[ignore = "needs Kafka and a KDC"]
fn kerberos_lets_the_right_job_in_and_stops_the_wrong_one() {
    let site = Site::start();
    let alice = site.kdc.keytab(&["alice"]);
    a_keytab_or_a_ticket_cache_logs_in(&site, &alice);
    the_brokers_may_share_a_principal(&site, &alice);
    a_wrong_login_stops_the_job(&site, &alice);
    a_long_job_outlives_its_tickets_and_an_outage_of_the_kdc(&site);
}

fn a_keytab_or_a_ticket_cache_logs_in(site: &Site, alice: &Path) {
    assert_reads(&site.job("OWN", &["sasl.mechanism=GSSAPI", &jaas(alice, "alice"), "debug=security"]));
    let trust = format!("ssl.truststore.location={}", site.kdc.config().with_file_name("trust.pem").display());
    assert_reads(&site.job("SEALED", &[&jaas(alice, "alice"), &trust]));

    // No shell sees the name, and no command is run.
    let lake = site.job("OWN", &["sasl.kerberos.kinit.cmd=touch ran", "sasl.kerberos.min.time.before.relogin=1"]);
    let awkward = r#"a "b" $(c);.keytab"#;
    fs::copy(alice, lake.path(awkward)).unwrap();
    let login = format!("source: {{security.kerberos.login: {{keytab: '{awkward}', principal: alice}}, ");
    lake.write(CONFIG, fs::read_to_string(lake.path(CONFIG)).unwrap().replace("source: {", &login));
    assert_reads(&lake);
    assert!(!lake.path("ran").exists());

    let after_kinit = site.kdc.variables_after_kinit(alice, "alice");
    let (_, cache) = after_kinit.iter().find(|(name, _)| *name == "KRB5CCNAME").unwrap();
    assert_reads(
        &site.job("OWN", &[&format!(r#"sasl.jaas.config={MODULE} useTicketCache=true ticketCache="{cache}";"#)]),
    );
    assert_reads(&site.job("OWN", &[]).with_variables(after_kinit));
}

fn the_brokers_may_share_a_principal(site: &Site, alice: &Path) {
    let instance = format!("kerberos.domain.name={SHARED_INSTANCE}");
    assert_reads(&site.job("SHARED", &[&jaas(alice, "alice"), "sasl.kerberos.service.name=queue", &instance]));
    assert_reads(&site.job("SHARED", &[&jaas(alice, "alice").replace(';', " serviceName=queue;"), &instance]));
    assert_refused(&site.job("SHARED", &[&jaas(alice, "alice")]), &["refuses the job's login"]);
}

fn a_wrong_login_stops_the_job(site: &Site, alice: &Path) {
    let outdated = site.kdc.keytab(&["bob"]);
    site.kdc.keytab(&["bob"]);
    assert_refused(&site.job("OWN", &[&jaas(&outdated, "bob")]), &["cannot log in", "bob@"]);
    assert_refused(&site.job("OWN", &[&jaas(alice, "nobody")]), &["cannot log in", "nobody@"]);
    assert_refused(&site.job("OWN", &[&jaas(Path::new("absent.keytab"), "alice")]), &["absent.keytab"]);
    assert_refused(&site.job("OWN", &[]), &["ticket cache", "kinit"]);
    let unknown_service = site.job("OWN", &[&jaas(alice, "alice"), "sasl.kerberos.service.name=other"]);
    assert_refused(&unknown_service, &["other/127.0.0.1"]);
}

/// The listener makes each connection log in again and again.
fn a_long_job_outlives_its_tickets_and_an_outage_of_the_kdc(site: &Site) {
    let keytab = site.kdc.keytab_with_lifetime(&["brief"], Duration::from_secs(8));
    let lake = site.job("BRIEF", &[&jaas(&keytab, "brief"), "reconnect.backoff.max.ms=500"]);
    site.kdc.kill();
    let mut running = lake.spawn(&[]);
    running.wait_for_log("Kerberos is unavailable");
    site.kdc.start_killed();
    await_rows(&mut running, &lake, 3);

    // Each comes after half of the life of the one before.
    running.wait_until("the first ticket's end", || site.kdc.tickets_granted("brief") >= 4);
    site.topic.produce([row(3)]);
    await_rows(&mut running, &lake, 4);

    let logged = running.stderr().len();
    site.kdc.kill();
    running.wait_for("a second outage", |running| running.stderr()[logged..].contains("retrying"));
    site.kdc.start_killed();
    site.topic.produce([row(4)]);
    await_rows(&mut running, &lake, 5);
    running.stop(Signal::TERM).assert_success();
}

/// It would if librdkafka called a function of Cyrus SASL that we do not define.
#[test]
fn the_binary_needs_no_library_for_sasl_or_kerberos_to_start() {
    let libraries = process::run(Command::new("ldd").arg(ANABRANCH)).assert_success().stdout;
    assert!(
        libraries.contains("libc.so") && !libraries.contains("libsasl") && !libraries.contains("krb5"),
        "{libraries}"
    );
}
