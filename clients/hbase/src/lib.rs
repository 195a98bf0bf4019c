//! An async client for Apache HBase, over native RPC or a Thrift gateway. It knows nothing of the engine.
//!
//! Every write names its own timestamp, so sending one twice does no harm, and both transports retry by themselves.

mod error;
mod gateway;
mod key_value;
mod model;
mod native;
mod retry;
mod security;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock, Mutex, Weak},
    time::Duration,
};

use anabranch_client_common::lock;
use async_trait::async_trait;

pub use anabranch_client_common::Address;
pub use anabranch_client_thrift::Protocol as ThriftProtocol;
pub use error::{Error, ErrorKind, Result};
pub use gateway::Gateway;
pub use key_value::{cell_bytes, decode_rows, encode_row};
pub use model::{
    CLOCK_QUALIFIER, Cell, Column, Family, MAX_ROW_KEY_BYTES, Mutation, MutationKind, NewTable, Page, Row, Scan,
    StoredCell, TableInfo, TableName,
};
pub use native::Quorum;
pub use security::{Kerberos, Security, ZooKeeperLogin};

/// The calls that a cluster answers, whichever way it is reached.
#[async_trait]
pub trait Transport: Send + Sync {
    /// `None` if there is no such table.
    async fn describe(&self, table: &TableName) -> Result<Option<TableInfo>>;

    /// The cluster's id, or `None` if it is not available, as from an older gateway.
    async fn cluster_id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether the table's namespace is known to be missing. A gateway cannot tell.
    async fn lacks_namespace(&self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// The ids of the regions that took the last writes, or of newer ones. An id is the time of a region's creation.
    async fn region_ids(&self, table: &TableName) -> Result<Vec<u64>>;

    /// The time of one of the table's region servers, in milliseconds since 1970.
    ///
    /// HBase reveals its time only by giving a cell a timestamp. That cell goes to `family`, in a row of its own, and
    /// no reader ever sees it.
    async fn clock_ms(&self, table: &TableName, family: &str) -> Result<i64>;

    /// Creates a table, and waits until it accepts writes. Returns false if it existed already.
    async fn create(&self, table: &NewTable) -> Result<bool>;

    /// Returns once every mutation is in a write-ahead log. After an error, any of them may have been applied.
    ///
    /// `mutations` are sorted by row. Puts expire after `ttl`.
    async fn apply(&self, table: &TableName, mutations: &[Mutation<'_>], ttl: Option<Duration>) -> Result<()>;

    /// Reads the rows with these keys, which must be sorted. Rows that have none of the columns are left out, and the
    /// result is in no particular order.
    async fn get(&self, table: &TableName, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>>;

    /// One page of rows. The server keeps nothing between two pages, so a reader may take its time.
    async fn scan(&self, table: &TableName, scan: &Scan) -> Result<Page>;
}

/// How a cluster is reached.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "a job has one for each sink")]
pub enum Endpoint {
    Native(Quorum),
    Thrift(Gateway),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timeouts {
    /// How long to wait for one reply.
    pub call: Duration,
    /// No retry starts later than this after the first attempt.
    pub operation: Duration,
}

/// The process's one client for these settings, so that all tables share its connections. Does no I/O.
pub fn client(endpoint: &Endpoint, timeouts: Timeouts) -> Arc<dyn Transport> {
    type Clients = HashMap<(Endpoint, Timeouts), Weak<dyn Transport>>;
    static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);

    let mut clients = lock(&CLIENTS);
    let key = (endpoint.clone(), timeouts);
    clients.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
        let client: Arc<dyn Transport> = match endpoint {
            Endpoint::Native(quorum) => Arc::new(native::NativeClient::new(quorum.clone(), timeouts)),
            Endpoint::Thrift(gateway) => Arc::new(gateway::GatewayClient::new(gateway.clone(), timeouts)),
        };
        clients.retain(|_, client| client.strong_count() > 0);
        clients.insert(key, Arc::downgrade(&client));
        client
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native(Quorum { servers, parent, .. }) => write!(f, "hbase://{}{parent}", servers.join(",")),
            Self::Thrift(gateway) => write!(f, "hbase+thrift://{}", gateway.address),
        }
    }
}
