//! How far a sink is behind a table, and how long the table's history will still reach it.

use std::time::Duration;

use anabranch_api::{Lag, Position, Result};
use anabranch_client_kudu::{Client, Table, Timestamp};
use futures::future::join_all;

use crate::{checkpoint::Checkpoint, error::from_kudu};

const TABLE_CONFIG: &str = "kudu.table.history_max_age_sec";
const SERVER_FLAG: &str = "tablet_history_max_age_sec";
const DEFAULT_HISTORY: Duration = Duration::from_secs(7 * 86_400);

pub(crate) async fn lag(client: &Client, position: &Position) -> Result<Lag> {
    let Some((split, cursor)) = position.cursors.first_key_value() else { return Ok(Lag::default()) };
    let Checkpoint { window, end, .. } = Checkpoint::decode(cursor)?;
    let oldest_needed = window.and_then(|window| window.start).map_or(end, Timestamp);
    let time = client.now().await.map_err(from_kudu)?.since_epoch().saturating_sub(oldest_needed.since_epoch());
    let history = history(client, &client.open_table(&split.stream).await.map_err(from_kudu)?).await;
    Ok(Lag { records: None, time: Some(time), headroom: Some(history.saturating_sub(time)) })
}

async fn history(client: &Client, table: &Table) -> Duration {
    let seconds = |text: &String| text.parse().ok().map(Duration::from_secs);
    match table.definition().configs.get(TABLE_CONFIG).and_then(seconds) {
        Some(history) => history,
        // Only a superuser is told the flags.
        None => {
            let servers = table.servers().await.unwrap_or_default();
            let flags = join_all(servers.iter().map(|server| client.flags_of(server, &[SERVER_FLAG]))).await;
            let histories = flags.iter().flatten().filter_map(|flags| seconds(flags.get(SERVER_FLAG)?));
            histories.min().unwrap_or(DEFAULT_HISTORY)
        }
    }
}
