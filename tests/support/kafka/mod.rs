//! Real Kafka: the broker that tests share, private brokers, and topics on either.

mod broker;
mod issuer;
mod producer;
mod stores;
mod topic;

pub(crate) use broker::{PrivateBroker, address};
pub(crate) use issuer::Issuer;
pub(crate) use producer::{Message, Producer, java_partition};
pub(crate) use stores::Stores;
pub(crate) use topic::Topic;

fn client_config(address: &str) -> rdkafka::ClientConfig {
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", address);
    config
}

pub(crate) fn unique_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}
