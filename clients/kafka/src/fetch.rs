//! The fetch request and its response, in versions 4 to 13.

use std::{collections::HashMap, time::Duration};

use bytes::{BufMut, Bytes};
use rdkafka::error::RDKafkaErrorCode;

use crate::{
    TopicPartition,
    batch::Position,
    error::Damage,
    link::error_code,
    wire::{Input, put_unsigned_varint},
};

/// Stands for an epoch, a broker or an offset that is not stated.
const UNSTATED: i32 = -1;
/// The tag of the field in which a leader says that its log differs from the one that was read.
const DIVERGING_EPOCH: u64 = 0;

#[derive(Debug, Clone)]
pub struct FetchSettings {
    /// For all responses together: those that are held, and those that were asked for. A broker always sends one whole
    /// batch, however large.
    pub memory_bytes: usize,
    pub max_response_bytes: usize,
    pub max_partition_bytes: usize,
    /// A longer record is passed over without being held.
    pub max_record_bytes: usize,
    pub min_bytes: i32,
    pub max_wait_ms: i32,
    /// The pause before partitions are asked for again after an error.
    pub backoff: Duration,
    /// How often all leaders are looked up again.
    pub metadata_age: Duration,
    pub reads_committed: bool,
    pub checks_crcs: bool,
    /// With a rack, a leader may send the reader to a follower in it.
    pub rack: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) i16);

impl Version {
    /// The first with transactions.
    pub(crate) const OLDEST: Self = Self(4);
    /// The first in which a leader compares the reader's log with its own.
    pub(crate) const WITH_DIVERGENCE: Self = Self(12);
    /// The first that names topics by their ids, so that a read cannot go on in a recreated one.
    pub(crate) const NEWEST: Self = Self(13);

    /// Whether lengths are variable, and structures end with tagged fields.
    pub(crate) fn is_flexible(self) -> bool {
        self.0 >= 12
    }

    fn put_length(self, out: &mut Vec<u8>, length: usize) {
        if self.is_flexible() { put_unsigned_varint(out, length as u64 + 1) } else { out.put_i32(length as i32) }
    }

    fn put_string(self, out: &mut Vec<u8>, text: &str) {
        if self.is_flexible() {
            self.put_length(out, text.len())
        } else {
            out.put_i16(text.len() as i16)
        }
        out.put_slice(text.as_bytes());
    }

    fn put_no_tags(self, out: &mut Vec<u8>) {
        out.extend(self.is_flexible().then_some(0));
    }

    /// A null counts as empty.
    fn length(self, input: &mut Input<'_>) -> Result<usize, Damage> {
        Ok(match self.is_flexible() {
            true => input.unsigned_varint()?.saturating_sub(1) as usize,
            false => input.i32()?.max(0) as usize,
        })
    }

    fn string<'a>(self, input: &mut Input<'a>) -> Result<&'a [u8], Damage> {
        let length = if self.is_flexible() { self.length(input)? } else { input.i16()?.max(0) as usize };
        input.take(length)
    }

    fn tags<'a>(self, input: &mut Input<'a>) -> Result<Vec<(u64, Input<'a>)>, Damage> {
        let count = if self.is_flexible() { input.unsigned_varint()? } else { 0 };
        let field = |_| {
            let tag = input.unsigned_varint()?;
            let length = input.unsigned_varint()? as usize;
            Ok((tag, Input(input.take(length)?)))
        };
        (0..count).map(field).collect()
    }
}

/// One partition of a request.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: u128,
    pub(crate) leader_epoch: i32,
    /// With an epoch, the broker checks that its log has that epoch up to the offset.
    pub(crate) from: Position,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) version: Version,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait_ms: i32,
    /// The broker serves them in this order until the response is full.
    pub(crate) partitions: Vec<Wanted>,
}

/// A transaction whose records are to be passed over.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Aborted {
    pub(crate) producer: i64,
    pub(crate) first_offset: u64,
}

/// One partition of a response.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) error: RDKafkaErrorCode,
    /// Where the partition ends for this reader.
    pub(crate) end: u64,
    pub(crate) aborted: Vec<Aborted>,
    pub(crate) preferred_broker: Option<i32>,
    pub(crate) has_diverged: bool,
    pub(crate) batches: Bytes,
}

impl Request {
    /// Without the tagged fields at its very end, which librdkafka adds.
    pub(crate) fn encode(&self, settings: &FetchSettings) -> Vec<u8> {
        let version = self.version;
        let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
        let mut out = Vec::new();
        // A follower would state its id here.
        out.put_i32(UNSTATED);
        out.put_i32(self.max_wait_ms);
        out.put_i32(settings.min_bytes);
        out.put_i32(size(self.max_bytes));
        out.put_u8(settings.reads_committed.into());
        if version.0 >= 7 {
            // No session: each request lists all its partitions.
            out.put_i32(0);
            out.put_i32(UNSTATED);
        }
        let topics = Vec::from_iter(self.partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic));
        version.put_length(&mut out, topics.len());
        for partitions in topics {
            match version >= Version::NEWEST {
                true => out.put_u128(partitions[0].topic_id),
                false => version.put_string(&mut out, &partitions[0].partition.topic),
            }
            version.put_length(&mut out, partitions.len());
            partitions.iter().for_each(|wanted| wanted.encode(&mut out, version, size(settings.max_partition_bytes)));
            version.put_no_tags(&mut out);
        }
        if version.0 >= 7 {
            // The topics that a session should forget.
            version.put_length(&mut out, 0);
        }
        if version.0 >= 11 {
            version.put_string(&mut out, &settings.rack);
        }
        out
    }

    /// The answer for each of [`Self::partitions`]. A broker that throttles the reader leaves them out.
    pub(crate) fn decode(&self, body: &Bytes, reads_committed: bool) -> Result<Vec<Option<Answer>>, Damage> {
        let version = self.version;
        let mut input = Input(body);
        let _throttle_ms = input.i32()?;
        if version.0 >= 7 {
            let error = error_code(input.i16()?.into());
            let _session = input.i32()?;
            if error != RDKafkaErrorCode::NoError {
                return Ok(self.partitions.iter().map(|_| Some(Answer::failed(error))).collect());
            }
        }
        let ids = Vec::from_iter(self.partitions.iter().map(|wanted| wanted.topic_id.to_be_bytes()));
        let keys = self.partitions.iter().zip(&ids).map(|(Wanted { partition, .. }, id)| {
            let topic = if version >= Version::NEWEST { id } else { partition.topic.as_bytes() };
            (topic, partition.number)
        });
        let index_of: HashMap<_, _> = keys.zip(0..).collect();
        let mut answers = Vec::from_iter(self.partitions.iter().map(|_| None));
        for _ in 0..version.length(&mut input)? {
            let topic = if version >= Version::NEWEST { input.take(16)? } else { version.string(&mut input)? };
            for _ in 0..version.length(&mut input)? {
                let number = input.i32()? as u32;
                let answer = Answer::decode(&mut input, body, version, reads_committed)?;
                let index: usize = *index_of.get(&(topic, number)).ok_or(Damage::BadNumber)?;
                answers[index] = Some(answer);
            }
            version.tags(&mut input)?;
        }
        Ok(answers)
    }
}

impl Wanted {
    fn encode(&self, out: &mut Vec<u8>, version: Version, max_bytes: i32) {
        out.put_u32(self.partition.number);
        if version.0 >= 9 {
            out.put_i32(self.leader_epoch);
        }
        out.put_u64(self.from.offset);
        if version >= Version::WITH_DIVERGENCE {
            out.put_i32(self.from.epoch.unwrap_or(UNSTATED));
        }
        if version.0 >= 5 {
            // A follower would state the start of its log here.
            out.put_i64(UNSTATED.into());
        }
        out.put_i32(max_bytes);
        version.put_no_tags(out);
    }
}

impl Answer {
    fn failed(error: RDKafkaErrorCode) -> Self {
        Self { error, end: 0, aborted: Vec::new(), preferred_broker: None, has_diverged: false, batches: Bytes::new() }
    }

    fn decode(input: &mut Input<'_>, body: &Bytes, version: Version, reads_committed: bool) -> Result<Self, Damage> {
        let error = error_code(input.i16()?.into());
        let high_watermark = input.i64()?;
        let last_stable = input.i64()?;
        let end = if reads_committed && last_stable >= 0 { last_stable } else { high_watermark };
        if version.0 >= 5 {
            let _log_start = input.i64()?;
        }
        let mut aborted = Vec::new();
        for _ in 0..version.length(input)? {
            let producer = input.i64()?;
            let first_offset = input.i64()? as u64;
            version.tags(input)?;
            aborted.extend(reads_committed.then_some(Aborted { producer, first_offset }));
        }
        let preferred_broker = if version.0 >= 11 { Some(input.i32()?).filter(|id| *id >= 0) } else { None };
        let length = version.length(input)?;
        let batches = body.slice_ref(input.take(length)?);
        let diverging = version.tags(input)?.into_iter().find(|(tag, _)| *tag == DIVERGING_EPOCH);
        let diverging_epoch = diverging.map(|(_, mut field)| field.i32()).transpose()?;
        let has_diverged = diverging_epoch.is_some_and(|epoch| epoch >= 0);
        Ok(Self { error, end: end.max(0) as u64, aborted, preferred_broker, has_diverged, batches })
    }
}
