//! A client that was given no broker is in the state of one that has dropped them all.

use std::{sync::Arc, time::Instant};

use anabranch_api::{ByteSize, ErrorKind, Split};
use anabranch_formats::{Decoding, Format, Route};
use serde_json::{from_value, json};

use super::MAX_DISCONNECTED_TIME;
use crate::{
    cluster::Cluster,
    poll::{Partition, Poller},
    properties::ClientSettings,
    security::{KerberosOptions, Security},
    seek_target::{Reset, SeekTarget},
    settings::Settings,
    topics::{Router, Topics},
};

fn defaults<T: serde::de::DeserializeOwned>() -> T {
    from_value(json!({})).unwrap()
}

fn settings() -> Settings {
    let format = Format::JSON_VERSIONS;
    let properties = &mut Default::default();
    let problems = &mut Vec::new();
    let kerberos = KerberosOptions { login: Default::default(), brokers: defaults() };
    let security =
        Security::check(Default::default(), defaults(), defaults(), defaults(), kerberos, properties, problems);
    let topics = Topics::Listed(vec!["t".into()]);
    let client = ClientSettings::check("job", "", [ByteSize(1 << 20); 2], 256 << 20, properties, security, problems);
    Settings {
        cluster: Arc::new(Cluster::new(&client)),
        client,
        router: Router { topics, format, entries: Vec::new(), mixed: Default::default() },
        decoding: Arc::new(Decoding::check(format, &defaults(), problems)),
        max_poll_records: 1,
        discovery_interval: None,
        startup: SeekTarget::Earliest,
        has_stated_startup: false,
        reset: Reset::Earliest,
        learned: Default::default(),
    }
}

#[test]
fn a_read_without_any_broker_ends_as_an_outage() {
    let settings = settings();
    let mut poller = Poller::new(&settings, settings.fetch_settings(1, 1).unwrap(), 1).unwrap();
    let partition = Partition::new(Route::All([0].into()), 0, u64::MAX);
    poller.assign(vec![(Split { stream: "t".into(), partition: 0 }, partition)]);
    let began = Instant::now();
    let error = loop {
        assert!(began.elapsed() < 10 * MAX_DISCONNECTED_TIME, "the read goes on as if the topic were quiet");
        if let Err(error) = poller.poll(false) {
            break error;
        }
    };
    assert!(began.elapsed() >= MAX_DISCONNECTED_TIME, "the client had no time to connect again");
    assert!(*error.kind() == ErrorKind::Unavailable && error.message().ends_with("no broker is connected"), "{error}");
}

#[test]
fn a_client_for_metadata_that_finds_no_broker_is_replaced() {
    let settings = settings();
    let cluster = &settings.cluster;
    let first = cluster.client().unwrap();
    assert!(Arc::ptr_eq(&first, &cluster.client().unwrap()));
    assert_eq!(*settings.partitions().unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!Arc::ptr_eq(&first, &cluster.client().unwrap()));
}
