//! The replication slot: makes it, and checks that it goes on exactly where the journal ends.

use std::time::{Duration, Instant};

use anabranch_api::{Error, Result, StreamRequest};
use anabranch_client_postgres::{Connection, Lsn, Replication, quote_identifier, quote_literal};
use serde::Deserialize;

use crate::{
    publication::Publication,
    server::{INSUFFICIENT_PRIVILEGE, Server},
    token::Token,
};

const HAS_FAILOVER_SLOTS: u32 = 17;
/// The server takes a moment to notice that the job's last stream has ended.
const RELEASE_TIME: Duration = Duration::from_secs(2);
const RELEASE_STEP: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
pub(crate) struct Slot {
    /// It decodes the job's database with `pgoutput`.
    is_usable: bool,
    /// The process that reads it.
    pub(crate) reader: Option<u32>,
    pub(crate) is_lost: bool,
    confirmed: Option<String>,
    pub(crate) retained_bytes: Option<u64>,
    pub(crate) headroom_bytes: Option<i64>,
}

impl Slot {
    /// Fails if the slot of that name is someone else's.
    pub(crate) async fn find(server: &Server) -> Result<Option<Self>> {
        let query = format!(
            "SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false) AS is_usable, active_pid AS reader,
                coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS is_lost,
                confirmed_flush_lsn AS confirmed, safe_wal_size AS headroom_bytes,
                greatest(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - restart_lsn, 0)::int8
                    AS retained_bytes
            FROM pg_replication_slots s WHERE slot_name = {}",
            quote_literal(&server.slot)
        );
        match server.select::<Self>(&query).await?.pop() {
            Some(slot) if !slot.is_usable => {
                Err(Error::failed(format!("the replication slot `{}` is for another database or program", server.slot))
                    .with_hint("give the job another `name`, or set `slot.name`"))
            }
            slot => Ok(slot),
        }
    }

    /// Waits briefly until nobody reads it.
    pub(crate) async fn find_idle(server: &Server, patience: Duration) -> Result<Option<Self>> {
        let began = Instant::now();
        loop {
            let slot = Self::find(server).await?;
            let Some(process) = slot.as_ref().and_then(|slot| slot.reader) else { return Ok(slot) };
            if began.elapsed() >= patience {
                let cause =
                    format!("the replication slot `{}` is being read by the server's process {process}", server.slot);
                return Err(
                    Error::unavailable(cause).with_hint("if that is another job, give this one another `slot.name`")
                );
            }
            tokio::time::sleep(RELEASE_STEP).await;
        }
    }

    pub(crate) async fn remove(server: &Server) -> Result<()> {
        Self::find_idle(server, RELEASE_TIME).await?;
        server.query(&format!("SELECT pg_drop_replication_slot({})", quote_literal(&server.slot))).await.map(drop)
    }
}

/// A stream from the slot.
pub(crate) struct Started {
    pub(crate) replication: Replication,
    pub(crate) token: Token,
    /// Why the stream does not go on from the requested token.
    pub(crate) gap: Option<String>,
}

pub(crate) async fn start(server: &Server, request: &StreamRequest) -> Result<Started> {
    let mut connection = connect(server).await?;
    let history = History::of(server, &mut connection).await?;
    let slot = Slot::find_idle(server, if request.is_preview { Duration::ZERO } else { RELEASE_TIME }).await?;
    let publication = Publication::find(server).await?;
    let after = request.after.as_deref().map(Token::decode).transpose()?;
    let gap = match &after {
        Some(after) => history.gap_after(server, after, slot.as_ref(), publication.as_ref()),
        None => None,
    };
    let token = match (after, &gap) {
        (Some(after), None) => {
            let mut token = after;
            token.timeline = history.timeline;
            token
        }
        (Some(_), Some(gap)) if request.is_preview || !request.accepts_gap => {
            return Err(Error::failed(format!("{gap}, so changes may be missing")).with_hint(
                "check that `hostname` is the right server; `anabranch run CONFIG --resync` then makes a new slot, and \
                 makes every table equal to the database",
            ));
        }
        _ if request.is_preview => return Err(Error::failed("the job has not read the database's log yet")),
        _ => {
            let publication = match publication {
                Some(publication) => publication,
                None => Publication::create(server).await?,
            };
            // The slot may be older than the publication, and nothing that it holds is needed.
            if slot.is_some() {
                Slot::remove(server).await?;
            }
            let lsn = create(server, &mut connection).await?;
            Token::new(history.system, history.timeline, publication.id, lsn)
        }
    };
    // This command knows no backslash escapes, so only quotes are doubled.
    let publications = quote_identifier(&server.publication).replace('\'', "''");
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{publications}')",
        quote_identifier(&server.slot),
        Lsn(token.lsn),
    );
    let replication = connection.start_replication(&command).await.map_err(|error| server.error(error))?;
    Ok(Started { replication, token, gap })
}

/// Opens a connection for replication, if the server and the user allow that.
pub(crate) async fn connect(server: &Server) -> Result<Connection> {
    #[derive(Deserialize)]
    struct State {
        wal_level: String,
        is_standby: bool,
    }
    let address = &server.config.address;
    let state: State = server
        .select_one("SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS is_standby")
        .await?;
    if state.is_standby {
        return Err(Error::unavailable(format!("{address} is a standby")).with_hint("set `hostname` to the primary"));
    }
    if state.wal_level != "logical" {
        return Err(Error::failed(format!("{address} has wal_level = {}, which logs no rows", state.wal_level))
            .with_hint("restart the server after you run: ALTER SYSTEM SET wal_level = logical;"));
    }
    let mut config = server.config.clone();
    // Making a slot waits for the open transactions, as for a lock.
    config.settings.retain(|(name, _)| *name != "lock_timeout");
    config.settings.push(("lock_timeout", "10min"));
    Connection::open_for_replication(&config).await.map_err(|error| match error.code() {
        Some(INSUFFICIENT_PRIVILEGE) => lack_of_right(server),
        _ => server.error(error),
    })
}

pub(crate) fn lack_of_right(server: &Server) -> Error {
    let user = &server.config.user;
    Error::failed(format!("the user `{user}` may not read the log"))
        .with_hint(format!("run: ALTER ROLE {} REPLICATION;", quote_identifier(user)))
}

/// Returns where the new slot begins.
async fn create(server: &Server, connection: &mut Connection) -> Result<Lsn> {
    tracing::info!("making the replication slot `{}`, which waits for the transactions that are open", server.slot);
    let options = match connection.server_version() {
        HAS_FAILOVER_SLOTS.. => "(SNAPSHOT 'nothing', FAILOVER true)",
        _ => "NOEXPORT_SNAPSHOT",
    };
    let command = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput {options}", quote_identifier(&server.slot));
    let answer = connection.query(&command).await.map_err(|error| server.error(error))?;
    server.lsn(answer.first().and_then(|row| row.get(1)?.as_deref()))
}

/// Which log the server has.
struct History {
    system: String,
    timeline: u32,
    /// Where the log ends on each timeline that has led to this one, and on this one.
    ends: Vec<(u32, Lsn)>,
}

impl History {
    async fn of(server: &Server, connection: &mut Connection) -> Result<Self> {
        let identity = connection.query("IDENTIFY_SYSTEM").await.map_err(|error| server.error(error))?;
        let Some([Some(system), Some(timeline), end, ..]) = identity.first().map(Vec::as_slice) else {
            return Err(server.unexpected("its identity is missing"));
        };
        let timeline = timeline.parse().map_err(|cause| server.unexpected(cause))?;
        let mut ends = vec![(timeline, server.lsn(end.as_deref())?)];
        if timeline > 1 {
            // A server that lacks the file can go on only from its own timeline.
            let file = connection.query(&format!("TIMELINE_HISTORY {timeline}")).await.unwrap_or_default();
            let lines = file.first().and_then(|row| row.get(1)?.as_deref()).unwrap_or_default().lines();
            ends.extend(lines.filter_map(|line| {
                let mut fields = line.split('\t');
                Some((fields.next()?.parse::<u32>().ok()?, fields.next()?.parse::<Lsn>().ok()?))
            }));
        }
        Ok(Self { system: system.clone(), timeline, ends })
    }

    /// Why the slot cannot send exactly the changes after a token, if it cannot.
    fn gap_after(
        &self,
        server: &Server,
        after: &Token,
        slot: Option<&Slot>,
        publication: Option<&Publication>,
    ) -> Option<String> {
        let (address, name) = (&server.config.address, &server.slot);
        let newest_read = after.partial.map_or(after.lsn, |partial| partial.commit + 1);
        if self.system != after.system {
            return Some(format!("{address} is another server than the one that the job has read"));
        }
        if !self.ends.iter().any(|&(timeline, end)| timeline == after.timeline && end.0 >= newest_read) {
            return Some(format!("{address} lacks changes that the job has read, as after a restore or a fail-over"));
        }
        let Some(slot) = slot else { return Some(format!("the replication slot `{name}` is gone")) };
        if slot.is_lost {
            return Some(format!("the server has dropped the log that the replication slot `{name}` needs"));
        }
        // The server would start at the later place, with no error.
        if server.lsn(slot.confirmed.as_deref()).ok().is_none_or(|confirmed| confirmed.0 > after.lsn) {
            return Some(format!("the replication slot `{name}` has been moved on, or made anew"));
        }
        let is_same = publication.is_some_and(|publication| publication.id == after.publication);
        (!is_same).then(|| format!("the publication `{}` is not the one that the job has read", server.publication))
    }
}
