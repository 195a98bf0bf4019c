//! Why a partition cannot be read on.

use rdkafka::error::RDKafkaErrorCode;

use crate::TopicPartition;

#[derive(Debug)]
pub struct Error {
    pub partition: TopicPartition,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// An error that asking another broker would not mend.
    #[error("{0}")]
    Broker(RDKafkaErrorCode),
    #[error("its topic has a new id")]
    NewTopicId,
    #[error("it has a new leader, which may lack messages that were already read")]
    MayHaveDiverged,
    #[error("its broker is older than Kafka 0.11")]
    OldBroker,
    #[error("offset {0} is stored in the message format from before Kafka 0.11")]
    OldFormat(u64),
    #[error("the broker's response is damaged: {0}")]
    DamagedResponse(Damage),
    #[error("the batch at offset {0} is damaged: {1}")]
    DamagedBatch(u64, Damage),
}

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it ends early")]
    Short,
    #[error("it states an impossible number")]
    BadNumber,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it has the unknown compression {0}")]
    UnknownCodec(i16),
    #[error("it cannot be decompressed: {0}")]
    Compression(#[from] std::io::Error),
}
