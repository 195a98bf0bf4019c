//! Turns the consumer properties that users know from Java into librdkafka's.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{ByteSize, Code, Error, Problem, Result, nearest};
use anabranch_client_kafka::FetchSettings;
use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    error::KafkaError,
    types::RDKafkaConfRes,
};

use crate::{
    property_names, response_limit,
    security::{Holder, Refusal, Security, ignored},
};

/// The bounds of both fetch sizes in librdkafka.
const FETCH_BYTES: std::ops::RangeInclusive<u64> = 1_000..=1_000_000_000;

const RENAMED: [(&str, &str); 5] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("request.timeout.ms", "socket.timeout.ms"),
    ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms"),
];

/// Why a property that is harmless to ask for has no effect.
fn why_ignored(name: &str) -> Option<&'static str> {
    Some(match name {
        "enable.auto.commit" | "auto.commit.interval.ms" | "enable.auto.offset.store" | "enable.partition.eof" => {
            "positions are stored with the data, and the group's offsets follow them"
        }
        "key.deserializer" | "value.deserializer" => "`format` says how messages are read",
        "partition.assignment.strategy" | "max.poll.interval.ms" => "the job decides how partitions are shared",
        "allow.auto.create.topics" => "the job never creates a topic",
        "queued.max.messages.kbytes" | "queued.min.messages" => "`memory-limit` sizes the prefetch queue",
        _ => return None,
    })
}

/// Checked client properties. Not `Debug`, since they may hold passwords.
#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(crate) servers: String,
    base: ClientConfig,
    security: Arc<Security>,
    fetch_max_bytes: u64,
}

impl ClientSettings {
    pub(crate) fn check(
        default_group: &str,
        servers: &str,
        [fetch_max_bytes, partition_fetch_bytes]: [ByteSize; 2],
        memory_limit_bytes: usize,
        properties: &BTreeMap<String, String>,
        security: Security,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let is_address = |server: &str| {
            let port = server.trim().rsplit_once(':').filter(|(host, _)| !host.is_empty()).map(|(_, port)| port);
            port.is_some_and(|port| port.parse::<u16>().is_ok_and(|port| port > 0)) && !server.contains('\0')
        };
        if !servers.split(',').all(is_address) {
            let message = "brokers are written as `host:port`, separated by commas";
            problems.push(Problem::error("properties.bootstrap.servers", message));
        }
        for (name, size) in [("fetch.max.bytes", fetch_max_bytes), ("max.partition.fetch.bytes", partition_fetch_bytes)]
        {
            if !FETCH_BYTES.contains(&size.0) {
                let message = format!("must be from {} to {} bytes", FETCH_BYTES.start(), FETCH_BYTES.end());
                problems.push(Problem::error(format!("properties.{name}"), message));
            }
        }

        let mut base = ClientConfig::new();
        base.set("client.id", "anabranch")
            .set("group.id", default_group)
            .set("check.crcs", "true")
            .set("receive.message.max.bytes", response_limit::of(memory_limit_bytes).to_string())
            // By default a full queue pauses fetching for a second, in which a fast reader runs dry.
            .set("fetch.queue.backoff.ms", "5");
        for (name, value) in properties {
            match translate(name, value) {
                Ok((name, value)) => drop(base.set(name, value)),
                Err(problem) => problems.push(problem),
            }
        }
        // The client insists that a whole response fits under this limit.
        let receivable = base.get("receive.message.max.bytes").and_then(|text| text.parse::<u64>().ok());
        let fetch_max_bytes = fetch_max_bytes.0.min(receivable.map_or(u64::MAX, |bytes| bytes.saturating_sub(512)));
        let log_level =
            if properties.contains_key("debug") { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning };
        base.set("bootstrap.servers", servers)
            // This matters only to members of a consumer group, but the client requires it to be at least
            // `session.timeout.ms`.
            .set("max.poll.interval.ms", "86400000")
            .set("max.partition.fetch.bytes", partition_fetch_bytes.0.to_string())
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Any other value would silently skip records that retention has deleted.
            .set("auto.offset.reset", "error")
            .set_log_level(log_level);
        Self { servers: servers.to_owned(), base, security: Arc::new(security), fetch_max_bytes }
    }

    /// The consumer group to which the sinks' progress is committed.
    pub(crate) fn group_id(&self) -> &str {
        self.base.get("group.id").unwrap_or_default()
    }

    pub(crate) fn has_handshake(&self) -> bool {
        self.security.has_handshake()
    }

    /// Starts a client of any kind, and gives it OAuth tokens if it needs them. May wait for a token.
    pub(crate) fn connect<C, H>(&self, config: &ClientConfig) -> Result<Arc<H>>
    where
        C: ClientContext + Default,
        H: Holder + FromClientConfigAndContext<C>,
    {
        let client = config.create_with_context(C::default()).map_err(|error| match error {
            // This error repeats the value, which may be a password.
            KafkaError::ClientConfig(_, _, key, _) => Error::failed(format!("the Kafka client refuses `{key}`")),
            cause => Error::failed(format!("cannot start the Kafka client: {cause}")),
        });
        let client: Arc<H> = Arc::new(client?);
        if let Some(tokens) = self.security.tokens() {
            tokens.supply(client.clone())?;
        }
        Ok(client)
    }

    /// The error for a refused handshake. `since` is when the refused client was created. May block.
    pub(crate) fn explain(&self, refusal: &Refusal, since: Instant) -> Error {
        if let Some(cause) = self.security.tokens().and_then(|tokens| tokens.lapse(since)) {
            return cause;
        }
        self.for_metadata().map_or_else(|error| error, |config| refusal.explain(&config))
    }

    pub(crate) fn for_metadata(&self) -> Result<ClientConfig> {
        self.for_fetching(0)
    }

    /// What the properties say about fetching, within `memory_bytes` and `most_partition_bytes`.
    pub(crate) fn fetch_settings(
        &self,
        memory_bytes: usize,
        most_partition_bytes: usize,
        max_record_bytes: usize,
    ) -> Result<FetchSettings> {
        // The size of a batch from Kafka's Java producer.
        const LEAST_PARTITION_BYTES: usize = 16 << 10;
        // The most that the property may state. It stands in for "never".
        const LONGEST_METADATA_AGE_MS: u64 = 3_600_000;
        // This has the defaults too, and one spelling for each value.
        let native = self.base.create_native_config().map_err(|_| Error::internal("a checked property is refused"))?;
        let text = |name| native.get(name).map_err(Error::internal);
        let number = |name| text(name)?.parse::<i32>().map_err(Error::internal);
        let stated_partition_bytes = number("max.partition.fetch.bytes")? as usize;
        let metadata_age_ms = u64::try_from(number("topic.metadata.refresh.interval.ms")?).ok().filter(|ms| *ms > 0);
        Ok(FetchSettings {
            memory_bytes,
            max_response_bytes: self.fetch_max_bytes as usize,
            max_partition_bytes: stated_partition_bytes.min(most_partition_bytes.max(LEAST_PARTITION_BYTES)),
            max_record_bytes,
            min_bytes: number("fetch.min.bytes")?,
            max_wait_ms: number("fetch.wait.max.ms")?,
            backoff: Duration::from_millis(number("fetch.error.backoff.ms")? as u64),
            metadata_age: Duration::from_millis(metadata_age_ms.unwrap_or(LONGEST_METADATA_AGE_MS)),
            reads_committed: text("isolation.level")? == "read_committed",
            checks_crcs: text("check.crcs")? == "true",
            rack: self.base.get("client.rack").unwrap_or_default().to_owned(),
        })
    }

    /// For librdkafka's own consumer. The prefetch queue and the response that refills it each get half of `memory_bytes`.
    pub(crate) fn for_fetching(&self, memory_bytes: usize) -> Result<ClientConfig> {
        // What the client allocates for a message beside its bytes.
        const BYTES_PER_QUEUED_MESSAGE: u64 = 512;
        let half = memory_bytes as u64 / 2;
        let fetch_max_bytes = self.fetch_max_bytes.min(half).max(*FETCH_BYTES.start());
        let mut config = self.base.clone();
        self.security.apply(&mut config)?;
        config
            .set("fetch.max.bytes", fetch_max_bytes.to_string())
            // This limits only requests, but the client requires it to be at most `fetch.max.bytes`.
            .set("message.max.bytes", fetch_max_bytes.min(1_000_000).to_string())
            .set("queued.max.messages.kbytes", (half / 2 / 1024).clamp(1, 2_097_151).to_string())
            .set("queued.min.messages", (half / 2 / BYTES_PER_QUEUED_MESSAGE).clamp(1, 10_000_000).to_string());
        Ok(config)
    }
}

fn translate<'a>(name: &'a str, value: &'a str) -> Result<(&'a str, &'a str), Problem> {
    let key = format!("properties.{name}");
    if let Some(why) = why_ignored(name) {
        return Err(ignored(&key, why));
    }
    let (name, value) = match (name, value) {
        ("auto.offset.reset", "earliest" | "none") => {
            return Err(Problem::notice(key, "has no effect unless `scan.startup.mode` is `group-offsets`")
                .with_code(Code::IgnoredOption));
        }
        ("auto.offset.reset", _) => {
            let message = "`scan.startup.mode` says where a new job starts, and a job never skips records";
            return Err(Problem::error(key, message));
        }
        ("group.id", "") => return Err(Problem::error(key, "cannot be empty")),
        ("receive.message.max.bytes", bytes) if !bytes.parse().is_ok_and(|bytes: u64| bytes >= 2_000) => {
            return Err(Problem::error(key, "must be a number of bytes, and at least 2000"));
        }
        // Checking it would load the library, and a config is checked in places that do not trust it.
        ("plugin.library.paths", _) => return Err(Problem::error(key, "plug-ins are not supported")),
        ("receive.buffer.bytes" | "send.buffer.bytes", "-1") => (name, "0"),
        other => other,
    };
    let name = RENAMED.iter().find(|(java, _)| *java == name).map_or(name, |(_, native)| native);
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok((name, value)),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, description, ..))
            if description.starts_with("No such") =>
        {
            let meant = nearest(name, property_names::COMMON.iter().copied());
            let help = meant.map(|meant| format!("; did you mean `properties.{meant}`?")).unwrap_or_default();
            let message = format!("`{key}` is not a property of the Kafka client{help}");
            Err(Problem::error(key, message).with_code(Code::UnknownKey))
        }
        // Only the description: the error as a whole repeats the value, which may be a password.
        Err(KafkaError::ClientConfig(_, description, ..)) if !name.contains("password") => {
            Err(Problem::error(key, format!("the Kafka client refuses it: {description}")))
        }
        Err(_) => Err(Problem::error(key, "the Kafka client refuses it")),
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::Severity;
    use serde_json::{Value, from_value};

    use super::*;
    use crate::{cluster::Client, security::KerberosOptions};

    /// Splits the properties as a config does.
    fn check(properties: &[(&str, &str)]) -> (ClientSettings, Vec<Problem>) {
        let declared = |name: &str| {
            let ends = ["protocol", "mechanism", "jaas.config", "username", "password", "location", "keystore.key"];
            name != "ssl.protocol" && ends.iter().any(|end| name.ends_with(end))
                || name.contains("endpoint")
                || ["credentials.client.", "bearer.scope", "bearer.extensions"].iter().any(|part| name.contains(part))
                || name.ends_with(".name") && name.contains("kerberos")
        };
        let own = properties.iter().filter(|(name, _)| declared(name));
        let own: Value = own.map(|(name, value)| (format!("properties.{name}"), *value)).collect();
        let others = properties.iter().filter(|(name, _)| !declared(name));
        let mut others = others.map(|&(name, value)| (name.into(), value.into())).collect();
        let protocol = from_value(own["properties.security.protocol"].clone()).unwrap_or_default();
        let tls = from_value(own.clone()).unwrap();
        let sasl = from_value(own.clone()).unwrap();
        let oauth = from_value(own.clone()).unwrap();
        let kerberos = KerberosOptions { login: Default::default(), brokers: from_value(own).unwrap() };
        let sizes = [ByteSize(57_671_680), ByteSize(1 << 20)];
        let mut problems = Vec::new();
        let security = Security::check(protocol, tls, sasl, oauth, kerberos, &mut others, &mut problems);
        (ClientSettings::check("job", "127.0.0.1:9092", sizes, 256 << 20, &others, security, &mut problems), problems)
    }

    #[test]
    fn java_names_become_native_ones() {
        let (settings, problems) = check(&[("fetch.max.wait.ms", "20"), ("receive.buffer.bytes", "-1")]);
        let native = settings.for_metadata().unwrap().create_native_config().unwrap();
        let fetch = settings.fetch_settings(1 << 30, 1 << 30, 1).unwrap();
        assert_eq!(problems, []);
        assert_eq!((fetch.max_wait_ms, fetch.max_response_bytes, fetch.max_partition_bytes), (20, 57_671_680, 1 << 20));
        assert_eq!(native.get("socket.receive.buffer.bytes").unwrap(), "0");
        assert!(fetch.reads_committed && fetch.checks_crcs);
    }

    #[test]
    fn the_client_takes_what_the_check_passes() {
        let sasl = ("security.protocol", "SASL_PLAINTEXT");
        let plain = ("sasl.mechanism", "PLAIN");
        let jaas = (
            "sasl.jaas.config",
            r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="p\"w";"#,
        );
        for properties in [
            &[sasl][..],
            &[sasl, plain, jaas],
            &[sasl, ("sasl.mechanisms", "SCRAM-SHA-512"), jaas],
            &[("security.protocol", "SSL"), ("ssl.cipher.suites", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")],
            &[sasl, ("sasl.mechanism", "SCRAM-SHA-256"), jaas],
            &[("session.timeout.ms", "600000")],
            &[("receive.message.max.bytes", "2000")],
        ] {
            let (settings, problems) = check(properties);
            let started: Result<Arc<Client>> =
                settings.connect(settings.for_fetching(1 << 28).unwrap().remove("bootstrap.servers"));
            assert!(problems.is_empty() && started.is_ok(), "{properties:?}");
        }
        assert_eq!(check(&[sasl, plain, jaas]).0.for_metadata().unwrap().get("sasl.password"), Some("p\"w"));
    }

    #[test]
    fn security_that_is_incomplete_or_cannot_be_had_is_reported() {
        use Severity::*;
        let tls = ("security.protocol", "SSL");
        let sasl = ("security.protocol", "SASL_SSL");
        let plain = ("sasl.mechanism", "PLAIN");
        let jaas = |entry| ("sasl.jaas.config", entry);
        let service = |name| ("sasl.kerberos.service.name", name);
        let trust = ("ssl.truststore.location", "absent");
        let key_store = ("ssl.keystore.location", "absent");
        for (properties, severity, expected) in [
            (&[trust][..], Warning, "no effect unless"),
            (&[tls, plain], Warning, "no effect unless"),
            (&[tls, trust, ("ssl.ca.location", "absent")], Error, "together"),
            (&[tls, ("ssl.keystore.key", "text")], Error, "certificate.chain"),
            (&[tls, ("ssl.keystore.password", "text")], Error, "keystore.location"),
            (&[tls, key_store, ("ssl.keystore.type", "jks")], Notice, "content"),
            (&[tls, key_store, ("ssl.keystore.type", "BCFKS")], Error, "keytool"),
            (&[tls, ("ssl.endpoint.identification.algorithm", "false")], Error, "https"),
            (&[tls, ("ssl.enabled.protocols", "TLSv1.2, TLSv1.3")], Notice, "offers"),
            (&[tls, ("ssl.enabled.protocols", "TLSv1.3")], Error, "TLSv1.2"),
            (&[tls, ("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384")], Error, "TLS 1.2"),
            (&[tls, ("ssl.cipher.suites", "TLS_A_WITH_B")], Error, "no suite"),
            (&[tls, ("ssl.trustore.locaton", "absent")], Error, "ssl.truststore.location"),
            (&[sasl, ("sasl.username", "u")], Error, "other than GSSAPI"),
            (&[sasl, jaas("PlainLoginModule required;")], Error, "Krb5LoginModule"),
            (&[sasl, jaas("Krb5LoginModule required;")], Error, "useTicketCache"),
            (&[sasl, jaas("Krb5LoginModule required useKeyTab=true keyTab=k;")], Error, "`principal`"),
            (
                &[sasl, service("a"), jaas("Krb5LoginModule required useTicketCache=true serviceName=b;")],
                Error,
                "differs",
            ),
            (&[sasl, service("kafka/host@REALM")], Error, "first part"),
            (&[sasl, ("sasl.kerberos.keytab", "k")], Error, "security.kerberos.login.keytab"),
            (&[sasl, ("sasl.kerberos.kinit.cmd", "kinit")], Notice, "itself"),
            (&[sasl, plain, service("a"), jaas("PlainLoginModule required username=u password=p;")], Warning, "GSSAPI"),
            (&[sasl, plain], Error, "sasl.username"),
            (&[sasl, plain, jaas("PlainLoginModule required username=u;")], Error, "`password`"),
            (&[sasl, plain, jaas("Krb5LoginModule required;")], Error, "ScramLoginModule"),
            (&[sasl, plain, jaas("ScramLoginModule required tokenauth=true;")], Error, "delegation"),
            (&[sasl, plain, jaas("PlainLoginModule required;"), ("sasl.username", "u")], Error, "together"),
        ] {
            let problems = check(properties).1;
            let is_expected = |problem: &Problem| problem.severity == severity && problem.message.contains(expected);
            assert!(problems.len() == 1 && is_expected(&problems[0]), "{properties:?}: {problems:?}");
        }
    }

    #[test]
    fn an_oauth_login_that_is_incomplete_or_of_another_kind_is_reported() {
        use Severity::*;
        let jaas = |entry| ("sasl.jaas.config", entry);
        let complete = [
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "OAUTHBEARER"),
            ("sasl.oauthbearer.token.endpoint.url", "http://127.0.0.1:1/token"),
            ("sasl.login.callback.handler.class", "shaded.oauthbearer.secured.OAuthBearerLoginCallbackHandler"),
            jaas("OAuthBearerLoginModule required clientId=a clientSecret=b;"),
        ];
        assert_eq!(check(&complete).1, []);
        for (property, severity, expected) in [
            (jaas("OAuthBearerLoginModule required clientId=a;"), Error, "`clientSecret`"),
            (jaas("PlainLoginModule required;"), Error, "OAuthBearerLoginModule"),
            (jaas("OAuthBearerLoginModule required clientId=a clientSecret=b extension_a1=c;"), Error, "letters"),
            (("sasl.oauthbearer.extensions", "a=b,c"), Error, "name=value"),
            (("sasl.oauthbearer.token.endpoint.url", "file:///token"), Error, "https://"),
            (("sasl.login.callback.handler.class", "a.IAMOAuthBearerLoginCallbackHandler"), Error, "Kafka's own"),
            (("sasl.oauthbearer.assertion.file", "jwt"), Error, "not supported"),
            (("sasl.oauthbearer.header.urlencode", "yes"), Error, "`true`"),
            (("sasl.username", "u"), Error, "PLAIN"),
            (("sasl.login.refresh.window.factor", "0.7"), Notice, "itself"),
            (("security.protocol", "SSL"), Warning, "no effect unless"),
        ] {
            let problems = check(&[&complete[..], &[property]].concat()).1;
            let is_expected = |problem: &Problem| problem.severity == severity && problem.message.contains(expected);
            assert!(problems.len() == 1 && is_expected(&problems[0]), "{property:?}: {problems:?}");
        }
        assert!(check(&complete[..2]).1[0].message.contains("token.endpoint.url"));
        assert!(check(&complete[2..3]).1[0].message.contains("is OAUTHBEARER"));
    }

    #[test]
    fn properties_cannot_turn_off_the_guarantees() {
        let (settings, problems) =
            check(&[("auto.offset.reset", "latest"), ("enable.auto.commit", "true"), ("no.such.name", "1")]);
        let severities: Vec<_> = problems.iter().map(|problem| problem.severity).collect();
        assert_eq!(severities, [Severity::Error, Severity::Notice, Severity::Error]);
        assert_eq!(settings.for_fetching(1 << 20).unwrap().get("auto.offset.reset"), Some("error"));
        assert_eq!(settings.for_fetching(1 << 20).unwrap().get("enable.auto.commit"), Some("false"));
    }
}
