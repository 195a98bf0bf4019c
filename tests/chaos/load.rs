//! Sends the `orders` workload to a topic for as long as it is needed, and keeps the model of what was sent.

use std::{
    io::{BufRead, BufReader, Lines},
    mem,
    process::{Child, ChildStdout, Stdio},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::model::{Model, key_of};
use crate::support::{
    kafka::{Message, Producer, Topic},
    orders, wait,
};

/// The steady load is an event in each period. It is sent in ticks, and makes up for no more than a short delay.
const PERIOD_MS: u128 = 10;
const MOST_PER_TICK: u128 = 25;
const TICK: Duration = Duration::from_millis(20);
/// Once keys change, the update of every id that this divides gives its row an id that is far greater.
const MOVED_IDS: (i64, i64) = (5, 1_000_000_000);

pub(super) struct Load {
    producer: Mutex<Producer>,
    generator: Child,
    events: Mutex<Lines<BufReader<ChildStdout>>>,
    model: Mutex<Model>,
    delivered: AtomicU64,
    changes_keys: AtomicBool,
}

impl Load {
    /// Events are made as they are sent, so `most_events` may be generous.
    pub(super) fn new(topic: &Topic, most_events: usize, seed: u64) -> Self {
        let mut generator = orders::command("events", most_events, seed).stdout(Stdio::piped()).spawn().unwrap();
        let events = Mutex::new(BufReader::new(generator.stdout.take().unwrap()).lines());
        let producer = Mutex::new(topic.producer());
        Self {
            producer,
            generator,
            events,
            model: Mutex::default(),
            delivered: AtomicU64::new(0),
            changes_keys: AtomicBool::new(false),
        }
    }

    /// From now on some updates change their row's key, and lie in the partition of the new one.
    pub(super) fn change_keys(&self) {
        self.changes_keys.store(true, Relaxed);
    }

    /// The events that follow are spread over all partitions, which moves most keys.
    pub(super) fn add_partition(&self, topic: &Topic) {
        self.pause_for(topic, || {
            if self.model().add_partition() {
                topic.add_partitions(1);
            }
        });
    }

    pub(super) fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    /// Returns the bytes of the keys and values, once the broker has them.
    pub(super) fn send(&self, count: usize) -> u64 {
        let mut events = self.events.lock().unwrap();
        let mut bytes = 0;
        self.producer.lock().unwrap().send((0..count).map(|_| {
            let line = events.next().expect("more events").unwrap();
            let mut event: Value = line.split_once('\t').unwrap().1.parse().unwrap();
            let mut id = event["after"]["id"].as_i64().or(event["before"]["id"].as_i64()).unwrap();
            if event["op"] == "u" && id % MOVED_IDS.0 == 0 && self.changes_keys.load(Relaxed) {
                id += MOVED_IDS.1;
                event["after"]["id"] = id.into();
            }
            let key = key_of(id);
            let value = event.to_string();
            bytes += (key.len() + value.len()) as u64;
            Message::new(key, value).partition(self.model().record(&event) as i32)
        }));
        self.delivered.fetch_add(count as u64, Relaxed);
        bytes
    }

    /// Sends nothing while the broker is away, and goes on with a new producer. The old one may have been told that the
    /// cluster has no broker, after which librdkafka does not always look for one again.
    pub(super) fn pause_for(&self, topic: &Topic, outage: impl FnOnce()) {
        let mut producer = self.producer.lock().unwrap();
        outage();
        *producer = topic.producer();
    }

    /// Keeps sending while `work` runs.
    pub(super) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            // Also a panic drops the sender.
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut last = Instant::now();
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    let due = mem::replace(&mut last, Instant::now()).elapsed().as_millis() / PERIOD_MS;
                    self.send(due.min(MOST_PER_TICK) as usize);
                }
            });
            work()
        })
    }

    /// Within [`Self::during`], waits until the broker has got the events of that much time.
    #[track_caller]
    pub(super) fn pass(&self, time: Duration) {
        let goal = self.delivered.load(Relaxed) + (time.as_millis() / PERIOD_MS) as u64;
        wait::until("the load to go on", || self.delivered.load(Relaxed) >= goal);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if self.generator.kill().is_ok() {
            let _ = self.generator.wait();
        }
    }
}
