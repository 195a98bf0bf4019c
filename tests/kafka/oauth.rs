//! OAUTHBEARER, against one more listener of the broker that `security` starts.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::{
    await_rows, row,
    security::{assert_reads, assert_refused, job},
};
use crate::support::{
    kafka::{Issuer, Message, PrivateBroker, Topic},
    lake::Lake,
    process::{self, Running, Signal},
};

pub(super) const LISTENER: &str = "TOKEN";
const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer";
/// How every token starts.
const TOKEN: &str = "eyJ";

struct Site<'a> {
    broker: &'a PrivateBroker,
    topic: &'a Topic,
    issuer: &'a Issuer,
    address: String,
}

pub(super) fn check(broker: &PrivateBroker, topic: &Topic, issuer: &Issuer) {
    let site = Site { broker, topic, issuer, address: broker.listener(LISTENER) };
    the_names_of_java_and_of_librdkafka_work(&site);
    a_refused_secret_or_token_stops_the_job(&site);
    an_endpoint_with_a_private_authority_needs_its_certificate(&site);
    every_client_gets_new_tokens_also_after_an_outage(&site);
}

/// As Java's clients before version 4.1 take them. `options` are more of the login module's.
fn java(url: &str, secret: &str, options: &str) -> Vec<String> {
    let credentials = format!(r#"clientId="app" clientSecret="{secret}" scope="{}""#, Issuer::SCOPE);
    vec![
        "security.protocol=SASL_PLAINTEXT".into(),
        "sasl.mechanism=OAUTHBEARER".into(),
        format!("sasl.oauthbearer.token.endpoint.url={url}"),
        format!("sasl.login.callback.handler.class={PACKAGE}.OAuthBearerLoginCallbackHandler"),
        format!("sasl.jaas.config={PACKAGE}.OAuthBearerLoginModule required {credentials} {options};"),
    ]
}

impl Site<'_> {
    fn job(&self, properties: &[String]) -> Lake {
        job(self.topic, &self.address, properties)
    }

    fn login(&self) -> Vec<String> {
        java(&self.issuer.url, Issuer::SECRET, "")
    }
}

/// Passes connections on, and keeps what the clients send. A broker shows no extension that it was given.
fn tap(server: String) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let sent = Arc::<Mutex<Vec<u8>>>::default();
    let kept = sent.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut broker = TcpStream::connect(&server).unwrap();
            let kept = kept.clone();
            let mut replies = broker.try_clone().unwrap();
            let mut to_client = client.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut replies, &mut to_client));
            thread::spawn(move || {
                let mut buffer = [0; 1 << 14];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    kept.lock().unwrap().extend(&buffer[..length]);
                    let _ = broker.write_all(&buffer[..length]);
                }
            });
        }
    });
    (address, sent)
}

fn the_names_of_java_and_of_librdkafka_work(site: &Site) {
    let by_properties = |prefix: &str, more: &[&str]| {
        let mut properties = site.login()[..3].to_vec();
        properties.push(format!("{prefix}.id=app"));
        properties.push(format!("{prefix}.secret={}", Issuer::SECRET));
        properties.push(format!("sasl.oauthbearer.scope={}", Issuer::SCOPE));
        properties.extend(more.iter().map(|property| format!("sasl.oauthbearer.{property}")));
        properties
    };
    let extensions = "extensions=logicalCluster=lkc-1, pool=p 2";
    for properties in [
        java(&site.issuer.url, Issuer::SECRET, r#"extension_logicalCluster="lkc-1" extension_pool="p 2""#),
        by_properties("sasl.oauthbearer.client.credentials.client", &[extensions]),
        by_properties("sasl.oauthbearer.client", &[extensions, "method=oidc"]),
    ] {
        let (address, sent) = tap(site.address.clone());
        let issued = site.issuer.state().issued;
        let lake = job(site.topic, &address, &properties);
        let mut run = lake.command("run", &["--once", "--set=source.properties.debug=security,protocol"]);
        let log = process::run(run.env("ANABRANCH_LOG", "debug")).assert_success().stderr;
        assert!(!log.contains("sesame") && !log.contains(TOKEN), "{log}");
        assert_eq!(lake.ids(), [0, 1, 2]);
        assert!(String::from_utf8_lossy(&sent.lock().unwrap()).contains("\x01logicalCluster=lkc-1\x01pool=p 2\x01"));
        assert_eq!(site.issuer.state().issued, issued + 1, "all clients share a token");
    }
    site.job(&site.login()).run("validate", &["--connect"]).assert_success();

    site.issuer.state().secret = "open%2Bsesame%2F%3D";
    assert_reads(&site.job(&[site.login(), vec!["sasl.oauthbearer.header.urlencode=true".into()]].concat()));
    site.issuer.state().secret = Issuer::SECRET;
}

fn a_refused_secret_or_token_stops_the_job(site: &Site) {
    let wrong_secret = java(&site.issuer.url, "wrong-sesame", "");
    assert_refused(&site.job(&wrong_secret), &[&site.issuer.url, "refuses the job with 401", "invalid_client"]);
    let wrong_path = java(&format!("{}s", site.issuer.url), Issuer::SECRET, "");
    assert_refused(&site.job(&wrong_path), &["answers 404", "token.endpoint.url"]);
    let wrong_scope = [site.login(), vec!["sasl.oauthbearer.scope=mail".into()]].concat();
    assert_refused(&site.job(&wrong_scope), &["refuses the job's token", "invalid_token"]);
}

fn an_endpoint_with_a_private_authority_needs_its_certificate(site: &Site) {
    let folder = tempfile::tempdir().unwrap();
    let certificate = folder.path().join("issuer.pem");
    let url = site.issuer.with_tls(&certificate);
    let certificate = certificate.display();
    let login = java(&url, Issuer::SECRET, "");
    assert_refused(&site.job(&login), &["is not trusted", "https.ca.location"]);
    assert_reads(&site.job(&[login, vec![format!("https.ca.location={certificate}")]].concat()));
    assert_reads(&site.job(&java(&url, Issuer::SECRET, &format!(r#"ssl.truststore.location="{certificate}""#))));
}

/// The job has a reader, a client for metadata, a member of a group and a producer of dead letters.
fn every_client_gets_new_tokens_also_after_an_outage(site: &Site) {
    let topic = site.broker.create_topic("renewed", 1);
    let dead = site.broker.create_topic("renewed-dead", 1);
    let lake = job(&topic, &site.address, &site.login());
    let issuer = site.issuer;
    let read_on = |running: &mut Running, count: usize| {
        topic.produce([Message::new("{}", "not JSON"), row(count as _)]);
        await_rows(running, &lake, count);
        running.wait_until("the dead letter", || dead.offsets(0).len() >= count);
    };
    issuer.state().life_seconds = 4;
    issuer.state().is_down = true;
    let letters = format!("--set=dead-letters.topic={}", dead.name());
    let mut running = lake.spawn(&["--set=on-bad-record=dead-letter", &letters, "--set=cluster.group=renewed"]);
    running.wait_for_log("answers 503");
    issuer.state().is_down = false;
    read_on(&mut running, 1);

    // By the third renewal, the token that all clients began with has expired.
    let issued = issuer.state().issued;
    running.wait_until("new tokens", || issuer.state().issued >= issued + 3);
    read_on(&mut running, 2);

    // One line tells of the renewal that fails, and the next of the login that the broker then refuses.
    let logged = running.stderr().matches("answers 503").count();
    issuer.state().is_down = true;
    running.wait_for("the outage", |running| running.stderr().matches("answers 503").count() >= logged + 2);
    issuer.state().is_down = false;
    read_on(&mut running, 3);

    issuer.state().secret = "another";
    // A worker stays in its group when its tables have stopped.
    running.wait_for_log("check the client's id and secret");
    let stopped = running.stop(Signal::TERM);
    assert!(!stopped.stderr.contains("sesame") && !stopped.stderr.contains(TOKEN), "{stopped:?}");
    stopped.assert_error(&["refuses the job with 401", "invalid_client"]);
}
