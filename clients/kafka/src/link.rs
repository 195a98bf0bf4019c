//! Sends requests over librdkafka's connections, through `link.c`.

#![allow(unsafe_code, reason = "these are calls to and from C")]

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::{self, NonNull},
    slice,
    time::Duration,
};

use rdkafka::{
    ClientContext, bindings,
    client::Client,
    error::RDKafkaErrorCode,
    types::{RDKafka, RDKafkaRespErr},
};

use crate::fetch::Version;

unsafe extern "C" {
    fn anabranch_kafka_fetch_version(client: *mut RDKafka, broker: i32, newest: i16, version: &mut i16) -> bool;
    fn anabranch_kafka_fetch(
        client: *mut RDKafka,
        broker: i32,
        version: i16,
        is_flexible: bool,
        body: *const u8,
        length: usize,
        wait_ms: c_int,
        recipient: *mut c_void,
    );
    fn anabranch_kafka_release(response: NonNull<c_void>);
    fn anabranch_kafka_leaders(
        client: *mut RDKafka,
        topic: *const c_char,
        timeout_ms: c_int,
        leaders: *mut c_void,
    ) -> c_int;
}

/// The body of a response, in librdkafka's memory.
pub(crate) struct Body {
    buffer: NonNull<c_void>,
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: Nothing writes to the buffer any more, it refers to no client, and its reference count is atomic.
unsafe impl Send for Body {}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: The bytes lie in the buffer, which lives until this is dropped.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        // SAFETY: This holds one reference to the buffer.
        unsafe { anabranch_kafka_release(self.buffer) }
    }
}

type Recipient = Box<dyn FnOnce(Option<Body>) + Send>;

/// The newest version of the fetch request that both sides know. `None` while there is no connection to the broker, in
/// which case the client tries to make one.
pub(crate) fn fetch_version<C: ClientContext>(client: &Client<C>, broker: i32) -> Option<Version> {
    let mut version = 0;
    // SAFETY: The client is borrowed, and so alive.
    let is_connected =
        unsafe { anabranch_kafka_fetch_version(client.native_ptr(), broker, Version::NEWEST.0, &mut version) };
    is_connected.then_some(Version(version))
}

/// Sends a fetch request that the broker may hold for `wait_ms`. `recipient` is called once, on any thread. It gets
/// `None` if the connection has failed, whose cause is among the client's own errors.
pub(crate) fn fetch<C: ClientContext>(
    client: &Client<C>,
    broker: i32,
    version: Version,
    body: &[u8],
    wait_ms: i32,
    recipient: Recipient,
) {
    let recipient = Box::into_raw(Box::new(recipient)).cast();
    let is_flexible = version.is_flexible();
    // SAFETY: The client is alive, the body is copied, and `anabranch_kafka_deliver` takes the recipient back.
    unsafe {
        anabranch_kafka_fetch(
            client.native_ptr(),
            broker,
            version.0,
            is_flexible,
            body.as_ptr(),
            body.len(),
            wait_ms,
            recipient,
        );
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn anabranch_kafka_deliver(
    recipient: *mut c_void,
    buffer: Option<NonNull<c_void>>,
    start: Option<NonNull<u8>>,
    length: usize,
) {
    // SAFETY: `fetch` has made this pointer, and it comes back only once.
    let recipient = unsafe { Box::from_raw(recipient.cast::<Recipient>()) };
    recipient(buffer.map(|buffer| Body { buffer, start: start.unwrap_or(NonNull::dangling()), length }));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) broker: i32,
    pub(crate) epoch: i32,
}

#[derive(Debug)]
pub(crate) struct Topic {
    /// Zero before Kafka 2.8.
    pub(crate) id: u128,
    pub(crate) error: RDKafkaErrorCode,
    /// Only the partitions that have one.
    pub(crate) leaders: BTreeMap<u32, Leader>,
}

pub(crate) type Topics = BTreeMap<String, Topic>;

/// Asks any broker for the leaders of one topic or of all, and adds them to `topics`. Blocks.
pub(crate) fn add_leaders<C: ClientContext>(
    client: &Client<C>,
    topic: Option<&str>,
    timeout: Duration,
    topics: &mut Topics,
) -> Result<(), RDKafkaErrorCode> {
    let topic = topic.map(CString::new).transpose().map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let name = topic.as_deref().map_or(ptr::null(), CStr::as_ptr);
    let timeout_ms = c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: The client and the name outlive the call, and `topics` is used only during it.
    let code = unsafe { anabranch_kafka_leaders(client.native_ptr(), name, timeout_ms, ptr::from_mut(topics).cast()) };
    if code == 0 { Ok(()) } else { Err(error_code(code)) }
}

/// Called for each topic with a negative partition, and then for each of its partitions.
#[unsafe(no_mangle)]
unsafe extern "C" fn anabranch_kafka_note_leader(
    topics: *mut c_void,
    name: *const c_char,
    id: &[u64; 2],
    error: c_int,
    partition: i32,
    broker: i32,
    epoch: i32,
) {
    // SAFETY: This is the pointer that `add_leaders` has passed, and that call has not returned.
    let topics = unsafe { &mut *topics.cast::<Topics>() };
    // SAFETY: The name is not null, and ends with a zero.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let id = u128::from(id[0]) << 64 | u128::from(id[1]);
    let topic = topics.entry(name).or_insert(Topic { id, error: error_code(error), leaders: BTreeMap::new() });
    if partition >= 0 && broker >= 0 {
        topic.leaders.insert(partition as u32, Leader { broker, epoch });
    }
}

pub(crate) fn error_code(code: i32) -> RDKafkaErrorCode {
    RDKafkaRespErr::try_from(code).map_or(RDKafkaErrorCode::Unknown, Into::into)
}

/// How many errors and log lines wait for a poll of the client.
pub fn pending_events<C: ClientContext>(client: &Client<C>) -> usize {
    // SAFETY: The client is borrowed, and so alive.
    unsafe { bindings::rd_kafka_outq_len(client.native_ptr()) as usize }
}
