//! Dead letters in a topic. Each is the original key and value, with its place and cause in a header.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{
    Error, Original, Result, Split, blocking,
    dead_letters::{DeadLetter, DeadLetterStore, Label},
    lock,
};
use async_trait::async_trait;
use rdkafka::{
    ClientContext, Message,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, DeliveryResult, Header, Headers, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer, ProducerContext},
};
use tokio::sync::mpsc;

use crate::{
    cluster::{self, Cluster, Context},
    properties::ClientSettings,
    topics::Topics,
};

const JOB_HEADER: &str = "anabranch.job";
const LABEL_HEADER: &str = "anabranch.dead-letter";
/// All go to one partition, which keeps a dead letter and the entry that settles it in order.
const PARTITION: u32 = 0;
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(crate) struct DeadLetterTopic {
    client: ClientSettings,
    job: String,
    split: Split,
    /// Connected at the first dead letter. An append holds the lock, so every delivery report that it sees is its own.
    producer: Arc<Mutex<Option<Arc<BaseProducer<Reports>>>>>,
}

#[derive(Default)]
struct Reports {
    first_error: Mutex<Option<KafkaError>>,
    connections: Context,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        self.connections.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.first_error).get_or_insert_with(|| error.clone());
        }
    }
}

#[async_trait]
impl DeadLetterStore for DeadLetterTopic {
    fn target(&self) -> String {
        format!("the topic {}", self.split.stream)
    }

    async fn probe(&self) -> Result<()> {
        let topic = self.clone();
        blocking(move || topic.held_offsets().map(drop)).await
    }

    async fn append(&self, dead_letters: &[DeadLetter]) -> Result<()> {
        let topic = self.clone();
        let dead_letters = dead_letters.to_vec();
        blocking(move || topic.produce(&dead_letters)).await
    }

    async fn read(&self, visit: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()> {
        let topic = self.clone();
        let (sender, mut dead_letters) = mpsc::channel(4);
        let consuming = tokio::task::spawn_blocking(move || topic.consume(&sender));
        while let Some(dead_letter) = dead_letters.recv().await {
            visit(dead_letter)?;
        }
        consuming.await.map_err(Error::internal)?
    }
}

impl DeadLetterTopic {
    pub(crate) fn new(client: &ClientSettings, job: &str, topic: &str) -> Self {
        let split = Split { stream: topic.into(), partition: PARTITION };
        Self { client: client.clone(), job: job.to_owned(), split, producer: Arc::default() }
    }

    fn held_offsets(&self) -> Result<std::ops::Range<u64>> {
        let cluster = Cluster::new(&self.client);
        cluster
            .partitions(&Topics::Listed(vec![self.split.stream.clone()]))
            .map_err(|error| error.with_hint("check `dead-letters.topic`; the job creates no topics"))?;
        Ok(cluster.offsets(std::slice::from_ref(&self.split))?.remove(&self.split).unwrap_or_default())
    }

    fn produce(&self, dead_letters: &[DeadLetter]) -> Result<()> {
        let mut slot = lock(&self.producer);
        // After an error it is dropped, with whatever it still holds.
        let producer = slot.take().map_or_else(|| self.connect(), Ok)?;
        for dead_letter in dead_letters {
            let label = dead_letter.label().encode()?;
            let headers = OwnedHeaders::new()
                .insert(Header { key: JOB_HEADER, value: Some(&self.job) })
                .insert(Header { key: LABEL_HEADER, value: Some(&label) });
            let mut record =
                BaseRecord::<[u8], [u8]>::to(&self.split.stream).partition(PARTITION as i32).headers(headers);
            record.key = dead_letter.original.key.as_deref();
            record.payload = dead_letter.original.value.as_deref();
            producer.send(record).map_err(|(error, _)| self.failure(&error))?;
        }
        let deadline = Instant::now() + 2 * TIMEOUT;
        while let Err(error) = producer.flush(POLL_PERIOD) {
            if let Some(refused) = producer.context().connections.refusal(&self.client) {
                return Err(refused);
            }
            if Instant::now() >= deadline {
                return Err(self.failure(&error));
            }
        }
        let error = lock(&producer.context().first_error).take();
        error.map_or(Ok(()), |error| Err(self.failure(&error)))?;
        *slot = Some(producer);
        Ok(())
    }

    fn connect(&self) -> Result<Arc<BaseProducer<Reports>>> {
        let mut config = self.client.for_metadata()?;
        config
            .set("acks", "all")
            .set("enable.idempotence", "true")
            .set("compression.type", "lz4")
            .set("message.timeout.ms", TIMEOUT.as_millis().to_string())
            // The topic's own limit decides.
            .set("message.max.bytes", "1000000000")
            .set("batch.size", "65536");
        self.client.connect(&config)
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let message = format!("cannot use the topic {}: {error}", self.split.stream);
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                Error::failed(message).with_hint("raise the topic's `max.message.bytes`")
            }
            Some(RDKafkaErrorCode::InvalidRecord) => {
                Error::failed(message).with_hint("a topic for dead letters cannot be compacted")
            }
            _ if cluster::is_permanent(error) => Error::failed(message),
            _ => Error::unavailable(message),
        }
    }

    fn consume(&self, dead_letters: &mpsc::Sender<DeadLetter>) -> Result<()> {
        let held = self.held_offsets()?;
        if held.is_empty() {
            return Ok(());
        }
        let consumer = cluster::read_partition(&self.client, READ_BYTES, &self.split)?;
        let mut heard_at = Instant::now();
        while heard_at.elapsed() < TIMEOUT {
            match consumer.poll(POLL_PERIOD) {
                Some(Ok(message)) => {
                    let dead_letter = self.dead_letter_in(&message).map_err(|error| {
                        error.context(format!("topic {}, offset {}", self.split.stream, message.offset()))
                    })?;
                    if dead_letter.is_some_and(|dead_letter| dead_letters.blocking_send(dead_letter).is_err())
                        || message.offset() as u64 + 1 >= held.end
                    {
                        return Ok(());
                    }
                    heard_at = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error)) if cluster::is_permanent(&error) => return Err(self.failure(&error)),
                Some(Err(_)) => consumer.context().refusal(&self.client).map_or(Ok(()), Err)?,
                None => {}
            }
        }
        Err(Error::unavailable(format!("the topic {} gave nothing for {TIMEOUT:?}", self.split.stream)))
    }

    /// `None` for another job's message.
    fn dead_letter_in(&self, message: &BorrowedMessage<'_>) -> Result<Option<DeadLetter>> {
        let header = |name| message.headers()?.iter().find(|header| header.key == name)?.value;
        let label = header(LABEL_HEADER).filter(|_| header(JOB_HEADER) == Some(self.job.as_bytes()));
        let original =
            Original { key: message.key().map(<[u8]>::to_vec), value: message.payload().map(<[u8]>::to_vec) };
        label.map(|label| Label::decode::<Label>(label)?.into_dead_letter(original)).transpose()
    }
}
