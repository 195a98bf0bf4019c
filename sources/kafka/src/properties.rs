//! Turns the consumer properties that users know from Java into librdkafka's.

use std::collections::BTreeMap;

use anabranch_core::{ByteSize, Code, Problem, nearest};
use rdkafka::{ClientConfig, config::RDKafkaLogLevel, error::KafkaError, types::RDKafkaConfRes};

use crate::property_names;

/// The bounds of both fetch sizes in librdkafka.
const FETCH_BYTES: std::ops::RangeInclusive<u64> = 1_000..=1_000_000_000;

const JAAS: &str = "sasl.jaas.config";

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
        "partition.assignment.strategy" | "max.poll.interval.ms" => "the job reads every partition itself",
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
    fetch_max_bytes: u64,
}

impl ClientSettings {
    pub(crate) fn check(
        job_name: &str,
        servers: &str,
        [fetch_max_bytes, partition_fetch_bytes]: [ByteSize; 2],
        properties: &BTreeMap<String, String>,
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
            .set("group.id", format!("anabranch-{job_name}"))
            .set("check.crcs", "true")
            // By default a full queue pauses fetching for a second, in which a fast reader runs dry.
            .set("fetch.queue.backoff.ms", "5");
        for (name, value) in properties {
            if name == JAAS {
                match plain_login(value) {
                    Some([user, password]) => drop(base.set("sasl.username", user).set("sasl.password", password)),
                    None => problems.push(Problem::error(
                        format!("properties.{JAAS}"),
                        "only PlainLoginModule, with `username` and `password` in double quotes, is supported",
                    )),
                }
                continue;
            }
            match translate(name, value) {
                Ok((name, value)) => drop(base.set(name, value)),
                Err(problem) => problems.push(problem),
            }
        }
        check_sasl(&base, properties, problems);
        // The client insists that a whole response fits under this limit.
        let receivable = base.get("receive.message.max.bytes").and_then(|text| text.parse::<u64>().ok());
        let fetch_max_bytes = fetch_max_bytes.0.min(receivable.map_or(u64::MAX, |bytes| bytes.saturating_sub(512)));
        base.set("bootstrap.servers", servers)
            // It concerns only group members, but must not be below `session.timeout.ms`.
            .set("max.poll.interval.ms", "86400000")
            .set("max.partition.fetch.bytes", partition_fetch_bytes.0.to_string())
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Any other value would jump over lost records without a word.
            .set("auto.offset.reset", "error")
            .set_log_level(if properties.contains_key("debug") {
                RDKafkaLogLevel::Debug
            } else {
                RDKafkaLogLevel::Warning
            });
        Self { servers: servers.to_owned(), base, fetch_max_bytes }
    }

    pub(crate) fn for_metadata(&self) -> ClientConfig {
        self.for_fetching(0)
    }

    /// The prefetch queue and the response that refills it each get half of `memory_bytes`.
    pub(crate) fn for_fetching(&self, memory_bytes: usize) -> ClientConfig {
        // What the client allocates for a message beside its bytes.
        const BYTES_PER_QUEUED_MESSAGE: u64 = 512;
        let half = memory_bytes as u64 / 2;
        let fetch_max_bytes = self.fetch_max_bytes.min(half).max(*FETCH_BYTES.start());
        let mut config = self.base.clone();
        config
            .set("fetch.max.bytes", fetch_max_bytes.to_string())
            // It limits only requests, but the client insists that it is not the larger one.
            .set("message.max.bytes", fetch_max_bytes.min(1_000_000).to_string())
            .set("queued.max.messages.kbytes", (half / 2 / 1024).clamp(1, 2_097_151).to_string())
            .set("queued.min.messages", (half / 2 / BYTES_PER_QUEUED_MESSAGE).clamp(1, 10_000_000).to_string());
        config
    }
}

/// The user and password of a JAAS entry for SASL PLAIN.
fn plain_login(entry: &str) -> Option<[String; 2]> {
    let option = |name: &str| {
        let mut starts = entry.match_indices(name).map(|(at, _)| entry[at + name.len()..].trim_start());
        let quoted = starts.find_map(|rest| rest.strip_prefix('=')?.trim_start().strip_prefix('"'))?;
        let (mut value, mut chars) = (String::new(), quoted.chars());
        loop {
            match chars.next()? {
                '"' => return Some(value),
                '\\' => value.push(chars.next()?),
                other => value.push(other),
            }
        }
    };
    entry.contains("PlainLoginModule").then_some([option("username")?, option("password")?])
}

/// What the client would refuse only when it starts.
fn check_sasl(client: &ClientConfig, properties: &BTreeMap<String, String>, problems: &mut Vec<Problem>) {
    let uses_sasl = client.get("security.protocol").is_some_and(|name| name.to_lowercase().starts_with("sasl"));
    let mechanism = client.get("sasl.mechanism").or(client.get("sasl.mechanisms"));
    if mechanism.map_or(uses_sasl, |mechanism| mechanism != "PLAIN") {
        problems
            .push(Problem::error("properties.sasl.mechanism", "must be `PLAIN`, the only mechanism that is supported"));
    } else if uses_sasl && !properties.contains_key(JAAS) {
        let missing = ["sasl.username", "sasl.password"].into_iter().filter(|name| !properties.contains_key(*name));
        problems.extend(missing.map(|name| Problem::error(format!("properties.{name}"), "SASL PLAIN needs it")));
    }
}

fn translate<'a>(name: &'a str, value: &'a str) -> Result<(&'a str, &'a str), Problem> {
    let key = format!("properties.{name}");
    if let Some(why) = why_ignored(name) {
        return Err(Problem::notice(key, format!("has no effect: {why}")).with_code(Code::IgnoredOption));
    }
    let (name, value) = match (name, value) {
        ("auto.offset.reset", "earliest" | "none") => {
            return Err(Problem::notice(key, "has no effect: a new job starts at the earliest offset")
                .with_code(Code::IgnoredOption));
        }
        ("auto.offset.reset", _) => {
            return Err(Problem::error(key, "a new job starts at the earliest offset, and never skips records"));
        }
        ("group.id", "") => return Err(Problem::error(key, "cannot be empty")),
        ("receive.message.max.bytes", bytes) if !bytes.parse().is_ok_and(|bytes: u64| bytes >= 2_000) => {
            return Err(Problem::error(key, "must be a number of bytes, and at least 2000"));
        }
        _ if name.starts_with("ssl.") => return Err(Problem::error(key, "TLS is not supported")),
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
    use anabranch_core::Severity;

    use super::*;

    fn check(properties: &[(&str, &str)]) -> (ClientSettings, Vec<Problem>) {
        let properties = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let (sizes, mut problems) = ([ByteSize(57_671_680), ByteSize(1 << 20)], Vec::new());
        (ClientSettings::check("job", "127.0.0.1:9092", sizes, &properties, &mut problems), problems)
    }

    #[test]
    fn java_names_become_native_ones() {
        let (settings, problems) = check(&[("fetch.max.wait.ms", "20"), ("receive.buffer.bytes", "-1")]);
        let native = settings.for_fetching(1 << 30).create_native_config().unwrap();
        assert_eq!(problems, []);
        assert_eq!(native.get("fetch.wait.max.ms").unwrap(), "20");
        assert_eq!(native.get("socket.receive.buffer.bytes").unwrap(), "0");
        assert_eq!(native.get("fetch.max.bytes").unwrap(), "57671680");
    }

    #[test]
    fn the_check_refuses_exactly_what_the_client_would() {
        let (sasl, plain) = (("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"));
        let jaas =
            (JAAS, r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="p\"w";"#);
        for properties in [
            &[sasl][..],
            &[sasl, plain],
            &[sasl, plain, jaas],
            &[sasl, ("sasl.mechanism", "SCRAM-SHA-256"), jaas],
            &[("session.timeout.ms", "600000")],
            &[("receive.message.max.bytes", "2000")],
        ] {
            let (settings, problems) = check(properties);
            let started = crate::cluster::connect(settings.for_fetching(1 << 28).remove("bootstrap.servers"));
            assert_eq!(problems.is_empty(), started.is_ok(), "{properties:?}");
        }
        assert_eq!(check(&[jaas]).0.base.get("sasl.password"), Some("p\"w"));
    }

    #[test]
    fn properties_cannot_turn_off_the_guarantees() {
        let (settings, problems) =
            check(&[("auto.offset.reset", "latest"), ("enable.auto.commit", "true"), ("no.such.name", "1")]);
        let severities: Vec<_> = problems.iter().map(|problem| problem.severity).collect();
        assert_eq!(severities, [Severity::Error, Severity::Notice, Severity::Error]);
        assert_eq!(settings.for_fetching(1 << 20).get("auto.offset.reset"), Some("error"));
        assert_eq!(settings.for_fetching(1 << 20).get("enable.auto.commit"), Some("false"));
    }
}
