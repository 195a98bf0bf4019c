//! The connection to one nameservice, and what its errors mean.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, lock};
use anabranch_client_kerberos::Credentials;
use futures::future::select_ok;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use object_store::{Error as StoreError, Result as StoreResult};
use tokio::{runtime::Handle, time::timeout};

use super::{greeting, relay::Relay, site::Site};
use crate::modes::OF_OTHERS;

/// What a transfer may take beyond the limit of a call. The client waits a minute for a DataNode before it tries
/// another.
const TRANSFER_LIMIT: Duration = Duration::from_secs(150);

/// The NameNode's exceptions that a retry does not cure.
const LASTING: [&str; 8] = [
    "AccessControlException",
    "AuthorizationException",
    "InvalidPathException",
    "ParentNotDirectoryException",
    "PathComponentTooLongException",
    "MaxDirectoryItemsExceededException",
    "PathIsNotEmptyDirectoryException",
    "IllegalArgumentException",
];

pub(crate) struct Hdfs {
    site: Site,
    /// A nameservice, or `host:port`.
    pub(crate) authority: String,
    name_nodes: Vec<String>,
    login: Option<Credentials>,
    /// There is a relay only under Kerberos.
    relay: Option<Arc<Relay>>,
    pub(super) umask: u32,
    call_limit: Duration,
    client: Mutex<Option<Client>>,
    /// It is locked while connecting. It keeps the last failure with its time, so that those who waited for the lock
    /// get that failure and do not each try again.
    connecting: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

pub(super) fn failure(error: Error) -> StoreError {
    StoreError::Generic { store: "HDFS", source: Box::new(error) }
}

impl Hdfs {
    /// Reads Hadoop's settings, and does not connect yet.
    pub(crate) fn new(authority: &str, login: Option<&Credentials>, is_private: bool) -> Result<Arc<Self>> {
        let site = Site::load()?;
        let authority = if authority.is_empty() { site.default_authority()? } else { authority.to_owned() };
        let ticket_cache = site.asks_for_kerberos().then_some(Credentials::TicketCache { name: None, principal: None });
        let login = login.cloned().or(ticket_cache);
        Ok(Arc::new(Self {
            name_nodes: site.name_nodes(&authority)?,
            relay: login.as_ref().map(|login| Relay::new(&site, login)).transpose()?,
            login,
            umask: if is_private { OF_OTHERS } else { site.umask()? },
            call_limit: site.call_limit()?,
            client: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            authority,
            site,
        }))
    }

    pub(super) async fn client(&self) -> StoreResult<Client> {
        let asked = Instant::now();
        let mut last_failure = self.connecting.lock().await;
        if let Some(client) = lock(&self.client).clone() {
            return Ok(client);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(failure(error.clone()));
        }
        let connected = self.connect().await;
        *last_failure = connected.as_ref().err().map(|error| (Instant::now(), error.clone()));
        *lock(&self.client) = connected.as_ref().ok().cloned();
        connected.map_err(failure)
    }

    async fn connect(&self) -> Result<Client> {
        let principal = match &self.login {
            Some(login) => Some(login.principal().await.map_err(greeting::explain)?),
            None => None,
        };
        let first = self.first_to_answer().await?;
        // If the name had a port, the client would connect to it, and not to the addresses below.
        let mut settings = self.site.all();
        let name = if self.authority.contains(':') { "single" } else { &self.authority };
        // The one that answered comes first, since the client tries them in order and would never get past one that
        // hangs.
        let ids = (0..self.name_nodes.len()).map(|step| ((first + step) % self.name_nodes.len()).to_string());
        for (id, address) in self.name_nodes.iter().enumerate() {
            let address = match &self.relay {
                Some(relay) => relay.name_node(address)?.to_string(),
                None => address.clone(),
            };
            settings.insert(format!("dfs.namenode.rpc-address.{name}.{id}"), address);
        }
        settings.extend([
            (format!("dfs.ha.namenodes.{name}"), ids.collect::<Vec<_>>().join(",")),
            (format!("dfs.client.failover.random.order.{name}"), "false".into()),
            // Observer NameNodes are not used. Their answers may be stale, which would break leases.
            (
                format!("dfs.client.failover.proxy.provider.{name}"),
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider".into(),
            ),
            // That is enough for a failover. The engine waits out longer outages.
            ("dfs.client.failover.max.attempts".into(), (3 * self.name_nodes.len()).to_string()),
            ("dfs.client.failover.sleep.base.millis".into(), "200".into()),
            ("hadoop.security.authentication".into(), if principal.is_some() { "kerberos" } else { "simple" }.into()),
        ]);
        let mut builder = ClientBuilder::new().with_url(format!("hdfs://{name}")).with_config(settings);
        if let Some((relay, principal)) = self.relay.as_ref().zip(principal) {
            // The relay logs in, so the client gets a cache without tickets.
            builder = builder.with_kerberos_principal(principal).with_kerberos_cache("MEMORY:empty");
            builder = builder.with_user(&relay.password);
        }
        builder.with_io_runtime(Handle::current()).build().map_err(|cause| Error::failed(cause.to_string()))
    }

    /// The index of a NameNode that works with these settings. It may be a standby.
    async fn first_to_answer(&self) -> Result<usize> {
        let errors = &Mutex::new(Vec::new());
        let greetings = self.name_nodes.iter().enumerate().map(|(index, address)| {
            Box::pin(async move {
                let greeted = timeout(self.call_limit, greeting::greet(address, &self.site, self.login.as_ref())).await;
                let greeted = greeted.unwrap_or_else(|_| Err(Error::unavailable("no answer in time")));
                let note =
                    |error: Error| lock(errors).push((index, error.context(format!("the NameNode at {address}"))));
                greeted.map(|()| index).map_err(note)
            })
        });
        let answered = select_ok(greetings).await.map(|(index, _)| index);
        answered.map_err(|()| {
            let errors = std::mem::take(&mut *lock(errors)).into_iter();
            let first = errors.min_by_key(|(index, error)| (*error.kind() != anabranch_api::ErrorKind::Failed, *index));
            first.map_or_else(|| Error::internal("there is no NameNode"), |(_, error)| error)
        })
    }

    /// A call to the NameNode.
    pub(super) async fn call<T>(&self, call: impl Future<Output = hdfs_native::Result<T>>) -> StoreResult<T> {
        self.within(self.call_limit, call).await
    }

    /// Work with DataNodes.
    pub(super) async fn transfer<T>(&self, work: impl Future<Output = hdfs_native::Result<T>>) -> StoreResult<T> {
        self.within(self.call_limit + TRANSFER_LIMIT, work).await
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = hdfs_native::Result<T>>) -> StoreResult<T> {
        // A new connection finds the NameNode that answers, or shows what is wrong with the login.
        let reconnect = |error: Error| {
            *lock(&self.client) = None;
            failure(error)
        };
        let began = Instant::now();
        match timeout(limit, work).await {
            Ok(done) => {
                done.map_err(|error| self.cause_in_relay(&error, began).map_or_else(|| explain(error), reconnect))
            }
            Err(_) => Err(reconnect(Error::unavailable(format!("no answer within {} s", limit.as_secs())))),
        }
    }

    /// Why the relay has closed a connection, if that may be why a call has failed.
    fn cause_in_relay(&self, error: &HdfsError, began: Instant) -> Option<Error> {
        let relay = self.relay.as_ref()?;
        match error {
            HdfsError::FileNotFound(_) | HdfsError::AlreadyExists(_) => None,
            HdfsError::RPCError(class, _) if class.ends_with("StandbyException") => relay.refusal_since(began),
            HdfsError::RPCError(..) | HdfsError::FatalRPCError(..) => None,
            _ => relay.refusal_since(began).or_else(|| relay.outage_since(began)),
        }
    }
}

fn explain(error: HdfsError) -> StoreError {
    use HdfsError::*;
    match &error {
        FileNotFound(path) => StoreError::NotFound { path: path.clone(), source: error.into() },
        RPCError(class, _) if class.ends_with("FileNotFoundException") => {
            StoreError::NotFound { path: String::new(), source: error.into() }
        }
        AlreadyExists(_) => {
            StoreError::AlreadyExists { path: String::new(), source: Box::new(Error::failed("it exists already")) }
        }
        RPCError(class, message) | FatalRPCError(class, message) => {
            let name = class.rsplit('.').next().unwrap_or_default();
            // Only the first line is kept, since the rest is a stack trace.
            let message = format!("{name}: {}", message.lines().next().unwrap_or_default());
            failure(if LASTING.contains(&name) { Error::failed(message) } else { Error::unavailable(message) })
        }
        UnsupportedFeature(_) => failure(Error::failed("encryption zones are not supported")),
        InvalidPath(_) | InvalidArgument(_) | UnsupportedErasureCodingPolicy(_) | SASLError(_) | NoSASLMechanism => {
            failure(Error::failed(error.to_string()))
        }
        _ => failure(Error::unavailable(error.to_string())),
    }
}
