//! Decides where a stream starts, and whether the server still has everything from there.

use anabranch_api::{Error, Result, StreamRequest};
use anabranch_client_mysql::{GtidSet, binlog::Event};

use crate::{
    config::MADE_UP_SERVER_IDS,
    server::{History, Server},
    settings::{RESYNC_HINT, dump_error},
    token::{Last, Token},
};

pub(super) struct Start {
    pub(super) token: Token,
    /// Why the stream starts later than it was asked to.
    pub(super) gap: Option<String>,
    pub(super) history: History,
}

impl Start {
    /// A new stream starts after the executed GTIDs. The binlog's own end may be past a transaction that no query sees.
    pub(super) async fn find(server: &Server, request: &StreamRequest) -> Result<Self> {
        let mut history = server.history().await?;
        let Some(after) = &request.after else {
            return Ok(Self { token: Token::new(history.executed.clone()), gap: None, history });
        };
        let token = Token::decode(after)?;
        if !history.executed.includes(&begun(&token)) {
            server.wait_for_commits().await?;
            history = server.history().await?;
        }
        match gap(server, &token, &history).await? {
            None => Ok(Self { token, gap: None, history }),
            Some(gap) if request.accepts_gap => {
                Ok(Self { token: Token::new(history.executed.clone()), gap: Some(gap.message().into()), history })
            }
            Some(gap) => Err(gap),
        }
    }
}

/// The transactions of which the journal has anything.
fn begun(token: &Token) -> GtidSet {
    let mut gtids = token.gtids.clone();
    token.last.iter().for_each(|last| gtids.insert(&last.gtid));
    gtids
}

async fn gap(server: &Server, token: &Token, history: &History) -> Result<Option<Error>> {
    let address = &server.config.address;
    let lacking = begun(token).without(&history.executed);
    if !lacking.is_empty() {
        let cause = format!("{address} is another server or has lost data: it lacks the transactions {lacking}");
        let hint = format!("if it is a replica, run again once it has them; else {RESYNC_HINT}");
        return Ok(Some(Error::failed(cause).with_hint(hint)));
    }
    let purged = history.purged.without(&token.gtids);
    if !purged.is_empty() {
        let cause =
            format!("{address} has purged or never logged the transactions {purged}, which the job has not read");
        let hint = format!("{RESYNC_HINT}; `binlog_expire_logs_seconds` must outlast any stop of the job");
        return Ok(Some(Error::failed(cause).with_hint(hint)));
    }
    let can_be_compared =
        |last: &&Last| *last.server_uuid == history.server_uuid && !history.purged.contains(&last.gtid);
    match token.last.as_ref().filter(can_be_compared) {
        Some(last) if !is_unchanged(server, token, last).await? => {
            let cause =
                format!("{address} was reset or restored: its transaction {} is not the one that was read", last.gtid);
            Ok(Some(Error::failed(cause).with_hint(RESYNC_HINT)))
        }
        _ => Ok(None),
    }
}

/// Reads the start of the last transaction again.
async fn is_unchanged(server: &Server, token: &Token, last: &Last) -> Result<bool> {
    let before = token.gtids.without(&GtidSet::from(&last.gtid));
    let mut binlog = server.dump(fastrand::u32(MADE_UP_SERVER_IDS), &before).await?;
    loop {
        match binlog.next().await {
            Ok(Event::Gtid { gtid, committed_at }) => return Ok(gtid == last.gtid && committed_at == last.committed_at),
            Ok(_) => {}
            Err(error) => return Err(dump_error(server, error).await),
        }
    }
}
