//! TLS and SASL, against one broker with a listener for each way in.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use super::{await_rows, oauth, row};
use crate::support::{
    json_lines,
    kafka::{Issuer, Message, PrivateBroker, Stores, Topic},
    lake::Lake,
    process::{self, Signal},
};

/// With the signs that JAAS, SCRAM and a shell treat specially.
const PASSWORD: &str = r#"pass-sesame "=,;$(x)"#;
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";
const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

/// A job that reads the topic at `address`. Each property is `name=value`.
pub(super) fn job(topic: &Topic, address: &str, properties: &[String]) -> Lake {
    let entries = properties.iter().map(|property| {
        let (name, value) = property.split_once('=').unwrap();
        format!(", properties.{name}: {}", serde_json::Value::from(value))
    });
    let source =
        format!("type: kafka, topic: {}, format: json, properties.bootstrap.servers: '{address}'", topic.name());
    Lake::new(&(source + &entries.collect::<String>()), &format!("from: {}", topic.name()), "commit-interval: 50ms")
}

#[track_caller]
pub(super) fn assert_reads(lake: &Lake) {
    let log = process::run(lake.command("run", &["--once"]).env("ANABRANCH_LOG", "debug")).assert_success().stderr;
    assert!(!log.contains("sesame") && !log.contains("PRIVATE KEY"), "{log}");
    assert_eq!(lake.ids(), [0, 1, 2]);
}

/// `validate` passes. `validate --connect` fails, and so does a job that would wait out any outage.
#[track_caller]
pub(super) fn assert_refused(lake: &Lake, parts: &[&str]) {
    let offline = lake.run("validate", &[]).assert_success().stdout;
    assert_eq!(offline.matches("warning[").count(), offline.matches("warning[literal-secret]").count(), "{offline}");
    let checked = lake.run("validate", &["--connect"]);
    assert!(checked.code != Some(0) && parts.iter().all(|part| checked.stdout.contains(part)), "{checked:?}");
    let run = lake.run("run", &[]);
    assert!(!checked.stdout.contains("sesame") && !run.stderr.contains("sesame"), "{checked:?} {run:?}");
    run.assert_error(parts);
}

struct Site {
    stores: Stores,
    issuer: Issuer,
    broker: PrivateBroker,
    topic: Topic,
}

impl Site {
    fn start() -> Self {
        let stores = Stores::create();
        let issuer = Issuer::start();
        let listeners =
            "TLS:SSL ELSEWHERE:SSL MUTUAL:SSL OLD:SSL LOGIN:SASL_SSL OPEN:SASL_PLAINTEXT BRIEF:SASL_PLAINTEXT";
        let mut settings: Vec<_> = listeners.split(' ').map(|listener| format!("--listener={listener}")).collect();
        // The broker's properties file takes one level of backslashes.
        let escaped = PASSWORD.replace('"', r#"\\""#);
        let old_suites = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
        settings.extend([
            format!("ssl.keystore.location={}", stores.path("broker.p12")),
            format!("ssl.keystore.password={}", Stores::PASSWORD),
            format!("ssl.truststore.location={}", stores.path("trust.jks")),
            format!("listener.name.elsewhere.ssl.keystore.location={}", stores.path("elsewhere.p12")),
            "listener.name.mutual.ssl.client.auth=required".into(),
            "listener.name.old.ssl.client.auth=required".into(),
            "listener.name.old.ssl.enabled.protocols=TLSv1.2".into(),
            format!("listener.name.old.ssl.cipher.suites={old_suites}"),
            "sasl.enabled.mechanisms=SCRAM-SHA-256".into(),
            "listener.name.login.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512".into(),
            format!(r#"listener.name.login.plain.sasl.jaas.config={PLAIN} required user_app="{escaped}";"#),
            format!("listener.name.login.scram-sha-512.sasl.jaas.config={SCRAM} required;"),
            "listener.name.brief.scram-sha-256.connections.max.reauth.ms=3000".into(),
            "--scram=SCRAM-SHA-256=[name=app,password=short-sesame]".into(),
            "--scram=SCRAM-SHA-512=[name=app,password=long-sesame]".into(),
            "num.network.threads=1".into(),
        ]);
        let scram = |listener| format!("listener.name.{listener}.scram-sha-256.sasl.jaas.config={SCRAM} required;");
        settings.extend(["login", "open", "brief"].map(scram));
        settings.extend(issuer.listener_settings(oauth::LISTENER));
        let broker = PrivateBroker::secured(&settings, &issuer.java_options());
        let topic = broker.create_topic("rows", 1);
        topic.produce((0..3).map(row));
        Self { stores, issuer, broker, topic }
    }

    fn job(&self, listener: &str, properties: &[&[String]]) -> Lake {
        job(&self.topic, &self.broker.listener(listener), &properties.concat())
    }

    /// `kind` is `truststore` or `keystore`.
    fn store(&self, kind: &str, file: &str, password: &str) -> Vec<String> {
        let location = format!("ssl.{kind}.location={}", self.stores.path(file));
        [location]
            .into_iter()
            .chain((!password.is_empty()).then(|| format!("ssl.{kind}.password={password}")))
            .collect()
    }

    fn trust(&self) -> Vec<String> {
        self.store("truststore", "trust.jks", Stores::PASSWORD)
    }

    /// As a `.properties` file gives it.
    fn pem_in_one_line(&self, file: &str) -> String {
        String::from_utf8(self.stores.read(file)).unwrap().replace('\n', " ")
    }
}

fn set(property: &str) -> Vec<String> {
    vec![property.to_owned()]
}

fn login(protocol: &str, mechanism: &str, password: &str) -> Vec<String> {
    let module = if mechanism == "PLAIN" { PLAIN } else { SCRAM };
    let password = password.replace('"', "\\\"");
    vec![
        format!("security.protocol={protocol}"),
        format!("sasl.mechanism={mechanism}"),
        format!(r#"sasl.jaas.config={module} required username="app" password="{password}";"#),
    ]
}

#[test]
#[ignore = "needs Kafka"]
fn tls_passwords_and_tokens_let_the_right_job_in_and_stop_the_wrong_one() {
    let site = Site::start();
    each_kind_of_trust_store_works(&site);
    a_broker_that_cannot_be_trusted_stops_the_job(&site);
    each_kind_of_key_store_works(&site);
    a_missing_or_foreign_client_certificate_stops_the_job(&site);
    a_store_that_cannot_be_opened_stops_the_job(&site);
    each_mechanism_takes_only_the_right_password(&site);
    dead_letters_go_the_same_way(&site);
    a_handshake_that_breaks_off_is_tried_again(&site);
    a_running_job_stops_when_its_user_is_deleted(&site);
    oauth::check(&site.broker, &site.topic, &site.issuer);
    a_broker_that_is_down_is_an_outage(&site);
}

fn each_kind_of_trust_store_works(site: &Site) {
    let tls = set("security.protocol=SSL");
    for trust in [
        [site.trust(), set("ssl.truststore.type=JKS")].concat(),
        site.store("truststore", "trust.jks", ""),
        site.store("truststore", "trust.p12", Stores::PASSWORD),
        site.store("truststore", "trust.pem", ""),
        set(&format!("ssl.truststore.certificates={}", site.pem_in_one_line("trust.pem"))),
        set(&format!("ssl.ca.location={}", site.stores.path("trust.pem"))),
    ] {
        assert_reads(&site.job("TLS", &[&tls, &trust]));
    }
    let lake = site.job("TLS", &[&tls]);
    process::run(lake.command("run", &["--once"]).env("SSL_CERT_FILE", site.stores.path("trust.pem"))).assert_success();

    // A relative path starts at the file that holds it.
    lake.write("layer/trust.jks", site.stores.read("trust.jks"));
    lake.write("layer/tls.properties", "source.properties.ssl.truststore.location=trust.jks");
    lake.run("validate", &["layer/tls.properties", "--connect"]).assert_success();
}

fn a_broker_that_cannot_be_trusted_stops_the_job(site: &Site) {
    let tls = set("security.protocol=SSL");
    let any_host = set("ssl.endpoint.identification.algorithm=");
    let stranger = site.store("truststore", "stranger.p12", Stores::PASSWORD);
    assert_refused(&site.job("TLS", &[&tls]), &["is not trusted", "issued by CN=root"]);
    assert_refused(&site.job("TLS", &[&tls, &stranger, &any_host]), &["is not trusted", "issued by CN=root"]);
    assert_refused(&site.job("ELSEWHERE", &[&tls, &site.trust()]), &["another host", "elsewhere.invalid"]);
    assert_reads(&site.job("ELSEWHERE", &[&tls, &site.trust(), &any_host]));
}

fn each_kind_of_key_store_works(site: &Site) {
    let tls = [set("security.protocol=SSL"), site.trust()].concat();
    let key_password = set(&format!("ssl.key.password={}", Stores::KEY_PASSWORD));
    let pkcs12 = site.store("keystore", "client.p12", Stores::PASSWORD);
    for identity in [
        pkcs12.clone(),
        site.store("keystore", "client-rc2.p12", Stores::PASSWORD),
        [site.store("keystore", "client.jks", Stores::PASSWORD), key_password.clone()].concat(),
        [site.store("keystore", "client.pem", ""), key_password].concat(),
        vec![
            format!("ssl.keystore.key={}", site.pem_in_one_line("client.key")),
            format!("ssl.keystore.certificate.chain={}", site.pem_in_one_line("client.crt")),
        ],
        vec![
            format!("ssl.key.location={}", site.stores.path("client.key")),
            format!("ssl.certificate.location={}", site.stores.path("client.crt")),
        ],
    ] {
        assert_reads(&site.job("MUTUAL", &[&tls, &identity]));
    }
    let suite = |bits| set(&format!("ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_{bits}"));
    assert_reads(&site.job("OLD", &[&tls, &pkcs12, &suite("128_GCM_SHA256")]));
    assert_refused(&site.job("OLD", &[&tls, &pkcs12, &suite("256_GCM_SHA384")]), &["cannot agree on TLS"]);
}

fn a_missing_or_foreign_client_certificate_stops_the_job(site: &Site) {
    let tls = [set("security.protocol=SSL"), site.trust()].concat();
    assert_refused(&site.job("MUTUAL", &[&tls]), &["requires a client certificate"]);
    assert_refused(&site.job("OLD", &[&tls]), &["a client certificate"]);
    let stranger = site.store("keystore", "stranger.p12", Stores::PASSWORD);
    assert_refused(&site.job("MUTUAL", &[&tls, &stranger]), &["refuses the job's client certificate"]);
}

fn a_store_that_cannot_be_opened_stops_the_job(site: &Site) {
    for (kind, file, password, cause) in [
        ("truststore", "trust.jks", "wrong-sesame", "truststore.password` is wrong"),
        ("truststore", "trust.p12", "", "truststore.password` is wrong or missing"),
        ("truststore", "absent.jks", "", "No such file"),
        ("truststore", "client.key", "", "holds no certificate"),
        ("keystore", "client.p12", "wrong-sesame", "keystore.password` is wrong"),
        ("keystore", "client-rc2.p12", "wrong-sesame", "keystore.password` is wrong"),
        ("keystore", "client.jks", "wrong-sesame", "keystore.password` is wrong"),
        ("keystore", "client.jks", Stores::PASSWORD, "key.password` is wrong"),
        ("keystore", "client.pem", "", "key.password` is wrong or missing"),
        ("keystore", "trust.jks", Stores::PASSWORD, "holds no private key"),
    ] {
        let lake = site.job("MUTUAL", &[&set("security.protocol=SSL"), &site.store(kind, file, password)]);
        assert_refused(&lake, &[file, cause]);
    }
}

fn each_mechanism_takes_only_the_right_password(site: &Site) {
    for (mechanism, password) in
        [("PLAIN", PASSWORD), ("SCRAM-SHA-256", "short-sesame"), ("SCRAM-SHA-512", "long-sesame")]
    {
        assert_reads(&site.job("LOGIN", &[&site.trust(), &login("SASL_SSL", mechanism, password)]));
        let wrong = site.job("LOGIN", &[&site.trust(), &login("SASL_SSL", mechanism, "wrong-sesame")]);
        assert_refused(&wrong, &["refuses the job's login", "Authentication failed"]);
    }
    let native =
        "security.protocol=sasl_plaintext sasl.mechanisms=SCRAM-SHA-256 sasl.username=app sasl.password=short-sesame";
    assert_reads(&site.job("OPEN", &[&native.split(' ').map(String::from).collect::<Vec<_>>()]));
    let unoffered = site.job("OPEN", &[&login("SASL_PLAINTEXT", "PLAIN", PASSWORD)]);
    assert_refused(&unoffered, &["refuses the job's login", "supported mechanisms: SCRAM-SHA-256"]);
}

fn dead_letters_go_the_same_way(site: &Site) {
    let topic = site.broker.create_topic("mixed", 1);
    let dead = site.broker.create_topic("dead", 1);
    topic.produce([row(0), Message::new("{}", "not JSON"), row(1)]);
    let properties = [site.trust(), login("SASL_SSL", "SCRAM-SHA-512", "long-sesame")].concat();
    let lake = job(&topic, &site.broker.listener("LOGIN"), &properties);
    let set_aside = ["--set=on-bad-record=dead-letter", &format!("--set=dead-letters.topic={}", dead.name())];
    lake.run("run", &[set_aside[0], set_aside[1], "--once"]).assert_success();
    assert_eq!((lake.ids(), dead.offsets(0)), (vec![0, 1], vec![0]));
    let listed = lake.run("dead-letters list", &[set_aside[0], set_aside[1], "--format=json"]).assert_success();
    assert_eq!(json_lines(&listed.stdout)[0]["offset"], 1);
}

/// Hangs up on its first connection at the client's first message, on the next at the second, and so on.
fn ever_later_hang_ups(server: String) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let hang_ups = Arc::new(AtomicUsize::new(0));
    let count = hang_ups.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (Ok(mut broker), count) = (TcpStream::connect(&server), count.clone()) else { return };
            let mut replies = broker.try_clone().unwrap();
            let mut to_client = client.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut replies, &mut to_client));
            thread::spawn(move || {
                let mut buffer = [0; 1 << 14];
                let mut allowed = count.load(Ordering::SeqCst);
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    if allowed == 0 || broker.write_all(&buffer[..length]).is_err() {
                        count.fetch_add(1, Ordering::SeqCst);
                        break;
                    }
                    allowed -= 1;
                }
                let _ = (client.shutdown(Shutdown::Both), broker.shutdown(Shutdown::Both));
            });
        }
    });
    (address, hang_ups)
}

fn a_handshake_that_breaks_off_is_tried_again(site: &Site) {
    let (address, hang_ups) = ever_later_hang_ups(site.broker.listener("LOGIN"));
    let quick = set("reconnect.backoff.max.ms=100");
    let lake =
        job(&site.topic, &address, &[site.trust(), login("SASL_SSL", "SCRAM-SHA-256", "short-sesame"), quick].concat());
    let mut running = lake.spawn(&[]);
    await_rows(&mut running, &lake, 3);
    running.stop(Signal::TERM).assert_success();
    // At TLS, the versions, the choice of a mechanism, and both steps of SCRAM.
    assert!(hang_ups.load(Ordering::SeqCst) >= 5, "{hang_ups:?}");
}

fn a_running_job_stops_when_its_user_is_deleted(site: &Site) {
    let lake = site.job("BRIEF", &[&login("SASL_PLAINTEXT", "SCRAM-SHA-256", "short-sesame")]);
    let mut running = lake.spawn(&[]);
    await_rows(&mut running, &lake, 3);
    site.broker.delete_scram_credential("app", "SCRAM-SHA-256");
    running.wait().assert_error(&["refuses the job's login"]);
}

fn a_broker_that_is_down_is_an_outage(site: &Site) {
    let lake = site.job("LOGIN", &[&site.trust(), &login("SASL_SSL", "SCRAM-SHA-512", "long-sesame")]);
    let mut running = lake.spawn(&[]);
    await_rows(&mut running, &lake, 3);
    site.broker.kill();
    running.wait_for_log("cannot reach Kafka");
    assert!(running.is_running(), "{}", running.stderr());
}
