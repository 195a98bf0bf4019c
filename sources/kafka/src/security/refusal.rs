//! Tells a handshake that was refused from one that broke off. librdkafka gives both the same codes.

use std::{
    net::{IpAddr, TcpStream, ToSocketAddrs},
    path::Path,
    time::Duration,
};

use anabranch_api::Error;
use anabranch_client_kafka_gssapi as gssapi;
use openssl::{
    ssl::{HandshakeError, Ssl, SslContext, SslMethod, SslVerifyMode},
    x509::{X509, X509NameRef, X509Ref, X509VerifyResult},
};
use rdkafka::{ClientConfig, error::RDKafkaErrorCode};

const LOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// The alerts of TLS that are about a certificate.
const CERTIFICATE_ALERTS: [u8; 8] = [42, 43, 44, 45, 46, 48, 49, 116];
/// Those for no suite or version in common. TLS 1.2 also sends the first for a missing certificate.
const MISMATCH_ALERTS: [u8; 3] = [40, 70, 71];
/// OpenSSL's `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const WRONG_HOST: [i32; 2] = [62, 64];

/// A refused handshake, which a retry would not change.
#[derive(Clone)]
pub(crate) struct Refusal {
    kind: Kind,
    /// librdkafka's words, which start with the broker's name.
    reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Login,
    Kerberos,
    BrokerCertificate,
    ClientCertificate,
    TlsMismatch,
}

impl Refusal {
    pub(crate) fn recognise(code: RDKafkaErrorCode, reason: &str) -> Option<Self> {
        use RDKafkaErrorCode::*;
        let alert = reason.split_once("SSL alert number ").and_then(|(_, rest)| {
            let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
            digits.parse::<u8>().ok()
        });
        let has = |texts: &[&str]| texts.iter().any(|text| reason.contains(text));
        let kind = match (code, alert) {
            (Authentication, _) if has(&[gssapi::FAULT]) => Kind::Kerberos,
            (Authentication, _) if has(&[gssapi::OUTAGE, "SaslAuthenticateRequest failed"]) => return None,
            // Only a refusal that the broker has sent counts. The same code is used for a dropped connection, and for
            // each request that was waiting for the login.
            (Authentication, _) if has(&["SASL authentication error: ", "handshake failed: Broker: "]) => Kind::Login,
            (SaslAuthenticationFailed | UnsupportedSASLMechanism, _) => Kind::Login,
            (_, Some(alert)) if CERTIFICATE_ALERTS.contains(&alert) => Kind::ClientCertificate,
            (_, Some(alert)) if MISMATCH_ALERTS.contains(&alert) => Kind::TlsMismatch,
            (SSL, _) if has(&["certificate verify failed", "verify broker certificate"]) => Kind::BrokerCertificate,
            (SSL, _) if has(&["unsupported protocol", "key too small"]) => Kind::TlsMismatch,
            _ => return None,
        };
        Some(Self { kind, reason: reason.to_owned() })
    }

    /// May connect to the broker once more. `config` is that of the client that was refused.
    pub(crate) fn explain(&self, config: &ClientConfig) -> Error {
        let (broker, cause) = self.split();
        let has_certificate = config.get("ssl.certificate.pem").is_some();
        let mechanism = config.get("sasl.mechanism");
        let (what, hint) = match self.kind {
            Kind::Kerberos => {
                let cause = cause.split_once(gssapi::FAULT).map_or(cause, |(_, cause)| cause);
                return Error::failed(format!("Kafka at {broker}: {cause}"));
            }
            Kind::BrokerCertificate => return explain_certificate(broker, cause, config),
            Kind::Login if mechanism == Some("GSSAPI") => (
                "refuses the job's login",
                "check `properties.sasl.mechanism` and `properties.sasl.kerberos.service.name`; the broker's log has the cause",
            ),
            Kind::Login if mechanism == Some("OAUTHBEARER") => (
                "refuses the job's token",
                "check the scope, the extensions, and which issuer and audience the broker expects; its log has the cause",
            ),
            Kind::Login => ("refuses the job's login", "check `properties.sasl.mechanism` and the credentials"),
            Kind::ClientCertificate if has_certificate => (
                "refuses the job's client certificate",
                "it must be valid today, and from an authority that the broker trusts",
            ),
            Kind::ClientCertificate => ("requires a client certificate", "set `properties.ssl.keystore.location`"),
            Kind::TlsMismatch => (
                "and the job cannot agree on TLS",
                "the broker may require a client certificate, or have no version or cipher suite in common with the job",
            ),
        };
        Error::failed(format!("Kafka at {broker} {what}: {cause}")).with_hint(hint)
    }

    /// The broker's `host:port`, and the rest. It is named as `ssl://host:port/1`, or `GroupCoordinator: host:port`.
    fn split(&self) -> (&str, &str) {
        let mut rest = self.reason.as_str();
        while let Some((name, cause)) = rest.split_once(": ") {
            let address = name.rsplit("://").next().and_then(|name| name.split('/').next());
            if let Some(address) = address.filter(|address| host_of(address).is_some()) {
                return (address, cause);
            }
            rest = cause;
        }
        ("a broker", &self.reason)
    }
}

fn host_of(address: &str) -> Option<&str> {
    let (host, port) = address.rsplit_once(':')?;
    port.parse::<u16>().ok().map(|_| host.trim_matches(['[', ']']).trim_end_matches('.'))
}

/// librdkafka does not say what is wrong with a certificate, so a handshake of our own finds out.
fn look_at_certificate(broker: &str, config: &ClientConfig) -> Option<(X509VerifyResult, Option<X509>)> {
    let mut context = SslContext::builder(SslMethod::tls_client()).ok()?;
    context.set_verify(SslVerifyMode::PEER);
    for authority in X509::stack_from_pem(config.get("ssl.ca.pem").unwrap_or("\n").as_bytes()).ok()? {
        context.cert_store_mut().add_cert(authority).ok()?;
    }
    match config.get("ssl.ca.location").map(Path::new) {
        Some(folder) if folder.is_dir() => context.load_verify_locations(None, Some(folder)).ok()?,
        Some(file) => context.set_ca_file(file).ok()?,
        None => {}
    }
    let mut ssl = Ssl::new(&context.build()).ok()?;
    let host = host_of(broker)?;
    let ip = host.parse::<IpAddr>().ok();
    if ip.is_none() {
        ssl.set_hostname(host).ok()?;
    }
    if config.get("ssl.endpoint.identification.algorithm") != Some("none") {
        match ip {
            Some(ip) => ssl.param_mut().set_ip(ip).ok()?,
            None => ssl.param_mut().set_host(host).ok()?,
        }
    }
    let mut addresses = broker.to_socket_addrs().ok()?.take(2);
    let stream = addresses.find_map(|address| TcpStream::connect_timeout(&address, LOOK_TIMEOUT).ok())?;
    stream.set_read_timeout(Some(LOOK_TIMEOUT)).and(stream.set_write_timeout(Some(LOOK_TIMEOUT))).ok()?;
    let Err(HandshakeError::Failure(failed)) = ssl.connect(stream) else { return None };
    let certificate = failed.ssl().peer_cert_chain().and_then(|chain| chain.get(0)).map(X509Ref::to_owned);
    Some((failed.ssl().verify_result(), certificate)).filter(|(verdict, _)| *verdict != X509VerifyResult::OK)
}

fn explain_certificate(broker: &str, cause: &str, config: &ClientConfig) -> Error {
    let error = |what: String| Error::failed(format!("the certificate of Kafka at {broker} {what}"));
    let Some((verdict, certificate)) = look_at_certificate(broker, config) else {
        let hint = "check the trust store, and that the certificate names this host";
        return error(format!("is not trusted: {cause}")).with_hint(hint);
    };
    if WRONG_HOST.contains(&verdict.as_raw()) {
        let hosts = certificate.map(|certificate| format!(": it names {}", hosts_in(&certificate))).unwrap_or_default();
        let hint = "`properties.bootstrap.servers` and the broker's advertised listener must use a name that it holds";
        return error(format!("is for another host{hosts}")).with_hint(hint);
    }
    let details = certificate.map(|certificate| {
        format!(" (issued by {}, valid until {})", name_text(certificate.issuer_name()), certificate.not_after())
    });
    let hint = "it must be valid today, and `properties.ssl.truststore.location` must hold its root authority";
    error(format!("is not trusted: {verdict}{}", details.unwrap_or_default())).with_hint(hint)
}

fn hosts_in(certificate: &X509Ref) -> String {
    let hosts = certificate.subject_alt_names().into_iter().flatten().filter_map(|name| match name.ipaddress() {
        Some(bytes) => {
            let ip = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            ip.ok().map(|ip| ip.to_string())
        }
        None => name.dnsname().map(|name| name.escape_debug().to_string()),
    });
    let hosts: Vec<_> = hosts.take(10).collect();
    if hosts.is_empty() { name_text(certificate.subject_name()) } else { hosts.join(", ") }
}

fn name_text(name: &X509NameRef) -> String {
    let parts = name.entries().map(|entry| {
        let value = String::from_utf8_lossy(entry.data().as_slice());
        format!("{}={}", entry.object().nid().short_name().unwrap_or("?"), value.escape_debug())
    });
    parts.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use RDKafkaErrorCode::*;

    use super::*;

    #[test]
    fn a_handshake_that_breaks_off_is_no_refusal() {
        for (code, reason) in [
            (Authentication, "SASL PLAIN mechanism handshake failed: Local: Broker transport failure: (n/a)"),
            (Authentication, "SASL PLAIN mechanism handshake failed: Local: Timed out: (n/a)"),
            (Authentication, "FindCoordinator response error: Local: Authentication failure"),
            (Authentication, "SASL authentication error: SaslAuthenticateRequest failed: Local: Timed out"),
            (SSL, "SSL handshake failed: SSL transport error: Broken pipe"),
            (SSL, "SSL handshake failed: tlsv1 alert internal error: SSL alert number 80"),
            (BrokerTransportFailure, "Receive failed: tlsv1 alert user canceled: SSL alert number 90"),
        ] {
            assert!(Refusal::recognise(code, reason).is_none(), "{reason}");
        }
    }

    #[test]
    fn a_refusal_names_its_broker() {
        for (name, address) in [("ssl://[::1]:9093/bootstrap", "[::1]:9093"), ("GroupCoordinator: a:9093", "a:9093")] {
            let refusal = Refusal::recognise(SSL, &format!("{name}: failed: SSL alert number 116")).unwrap();
            assert_eq!(refusal.kind, Kind::ClientCertificate);
            assert_eq!(refusal.split(), (address, "failed: SSL alert number 116"));
        }
    }
}
