//! How far one partition has been fetched, and from which broker it is.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use rdkafka::error::RDKafkaErrorCode;

use crate::{
    Cause,
    batch::Position,
    link::{Leader, Topic},
};

/// How long a follower is read before the leader is asked again. Kafka's own consumer has the same default.
const FOLLOWER_TERM: Duration = Duration::from_secs(300);

pub(crate) struct Assignment {
    /// Where the next fetch starts.
    pub(crate) from: Position,
    pub(crate) until: u64,
    pub(crate) is_paused: bool,
    /// `None` until the brokers have been asked, and again after an error.
    pub(crate) leader: Option<Leader>,
    /// The follower that the leader has named, and when it did.
    pub(crate) follower: Option<(i32, Instant)>,
    pub(crate) topic_id: u128,
    /// Whether the leader may have changed since the last fetch, so that its log has to be compared with what was read.
    pub(crate) is_in_doubt: bool,
    /// The number of the last response that had something for it.
    pub(crate) served: u64,
}

impl Assignment {
    pub(crate) fn new(offsets: Range<u64>) -> Self {
        Self {
            from: Position { offset: offsets.start, epoch: None },
            until: offsets.end,
            is_paused: false,
            leader: None,
            follower: None,
            topic_id: 0,
            is_in_doubt: false,
            served: 0,
        }
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.from.offset < self.until
    }

    pub(crate) fn broker(&self) -> Option<i32> {
        let leader = self.leader.filter(|_| self.is_unfinished())?;
        let follower = self.follower.filter(|(_, since)| since.elapsed() < FOLLOWER_TERM);
        Some(follower.map_or(leader.broker, |(broker, _)| broker))
    }

    pub(crate) fn forget_leader(&mut self) {
        self.leader = None;
        self.follower = None;
        self.is_in_doubt = true;
    }

    /// Takes the leader of the partition `number` from what a broker has said about its topic.
    pub(crate) fn follow(&mut self, topic: Option<&Topic>, number: u32) -> Result<(), Cause> {
        let topic = topic.ok_or(Cause::Broker(RDKafkaErrorCode::UnknownTopicOrPartition))?;
        if topic.error != RDKafkaErrorCode::NoError {
            return Err(Cause::Broker(topic.error));
        }
        if ![0, topic.id].contains(&self.topic_id) {
            return Err(Cause::NewTopicId);
        }
        let leader = topic.leaders.get(&number).copied();
        if self.leader.is_some() && self.leader != leader {
            self.forget_leader();
        }
        self.topic_id = topic.id;
        self.leader = leader;
        Ok(())
    }
}
