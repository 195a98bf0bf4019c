//! Keeps each login's ticket fresh, on a thread of its own that makes all calls to the KDC.

use std::{
    collections::BTreeMap,
    fmt,
    path::PathBuf,
    sync::{
        Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anabranch_client_common::lock;

use crate::{
    Error, Handshake, Protection, Result, Service,
    error::Cause,
    system::{self, Context, Ticket},
};

/// The time limit for one request, including its wait in the queue. The library gives up on a silent KDC after about
/// half a minute.
const KDC_LIMIT: Duration = Duration::from_secs(40);
const QUEUED_REQUESTS: usize = 1024;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Where tickets come from. Equal credentials share one login, which begins at its first use and lasts as long as the
/// process.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Credentials {
    /// Logs in again when half of the ticket's life is over. The tickets stay in memory.
    Keytab { path: PathBuf, principal: String },
    /// Renews the ticket in its cache, as `kinit -R` does. `name` defaults to `KRB5CCNAME` or the system's cache.
    TicketCache { name: Option<String>, principal: Option<String> },
}

type Request = Box<dyn FnOnce(&mut Login) + Send>;

impl Credentials {
    /// Begins a SASL GSSAPI exchange, and returns its first token. It will take the first of `accepted` that the server
    /// offers.
    pub async fn start(&self, service: Service, accepted: &[Protection]) -> Result<(Handshake, Vec<u8>)> {
        let (context, token) = self.ask(move |login| login.initiate(&service)).await?;
        Ok((Handshake::new(context, accepted), token))
    }

    /// The blocking form of [`Self::start`].
    pub fn start_blocking(&self, service: Service, accepted: &[Protection]) -> Result<(Handshake, Vec<u8>)> {
        let (answer, reply) = mpsc::sync_channel(1);
        self.submit(move |login| drop(answer.send(login.initiate(&service))))?;
        let (context, token) = reply.recv_timeout(KDC_LIMIT).map_err(|_| self.silence())??;
        Ok((Handshake::new(context, accepted), token))
    }

    /// Logs in, and returns the principal with its realm.
    pub async fn principal(&self) -> Result<String> {
        self.ask(|login| {
            login.ticket()?;
            system::principal_of_cache(login.cache.as_deref(), login.wanted_principal())
        })
        .await
    }

    async fn ask<T: Send + 'static>(&self, work: impl FnOnce(&mut Login) -> Result<T> + Send + 'static) -> Result<T> {
        let (answer, reply) = tokio::sync::oneshot::channel();
        self.submit(move |login| {
            if !answer.is_closed() {
                drop(answer.send(work(login)));
            }
        })?;
        tokio::time::timeout(KDC_LIMIT, reply).await.ok().and_then(Result::ok).ok_or_else(|| self.silence())?
    }

    fn submit(&self, work: impl FnOnce(&mut Login) + Send + 'static) -> Result<()> {
        static LOGINS: Mutex<BTreeMap<Credentials, SyncSender<Request>>> = Mutex::new(BTreeMap::new());
        let asked = Instant::now();
        let request = Box::new(move |login: &mut Login| {
            if asked.elapsed() < KDC_LIMIT {
                work(login);
            }
        });
        let mut logins = lock(&LOGINS);
        if !logins.contains_key(self) {
            let (requests, queue) = mpsc::sync_channel(QUEUED_REQUESTS);
            let login = Login::new(self.clone(), logins.len());
            let started = thread::Builder::new().name("kerberos".into()).spawn(move || login.serve(&queue));
            started
                .map_err(|cause| Error::new(Cause::Outage, format!("cannot start a thread for Kerberos: {cause}")))?;
            logins.insert(self.clone(), requests);
        }
        logins[self].try_send(request).map_err(|_| self.silence())
    }

    fn silence(&self) -> Error {
        Error::new(Cause::Outage, "no answer from the KDC in time").context(format_args!("Kerberos login {self}"))
    }
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keytab { path, principal } => write!(f, "as {principal} with the keytab {}", path.display()),
            Self::TicketCache { name, principal } => {
                principal.iter().try_for_each(|principal| write!(f, "as {principal} "))?;
                f.write_str("from the ticket cache")?;
                name.iter().try_for_each(|name| write!(f, " {name}"))
            }
        }
    }
}

struct Login {
    credentials: Credentials,
    cache: Option<String>,
    /// When to renew the ticket. It is wall-clock time, as a ticket's expiry is. `None` until there has been a ticket.
    refresh_at: Option<SystemTime>,
    has_warned: bool,
}

impl Login {
    fn new(credentials: Credentials, number: usize) -> Self {
        let cache = match &credentials {
            Credentials::Keytab { .. } => Some(format!("MEMORY:anabranch-{number}")),
            Credentials::TicketCache { name, .. } => name.clone(),
        };
        Self { credentials, cache, refresh_at: None, has_warned: false }
    }

    fn serve(mut self, queue: &Receiver<Request>) {
        loop {
            let pause = self.refresh_at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
            match queue.recv_timeout(pause.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)) {
                Ok(request) => request(&mut self),
                Err(RecvTimeoutError::Timeout) => self.refresh_if_due(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn initiate(&mut self, service: &Service) -> Result<(Context, Vec<u8>)> {
        let ticket = self.ticket()?;
        Context::initiate(ticket, service)
            .map_err(|error| self.classify(error).context(format_args!("cannot get a Kerberos ticket for {service}")))
    }

    fn ticket(&mut self) -> Result<Ticket> {
        self.refresh_if_due();
        let ticket = match self.credentials {
            Credentials::Keytab { .. } => {
                let held = self.refresh_at.and_then(|_| self.held().ok());
                held.map_or_else(|| self.refresh(), Ok)
            }
            Credentials::TicketCache { .. } => self.held(),
        };
        let ticket = ticket.map_err(|error| self.classify(error).context(self.failure()))?;
        self.refresh_at.get_or_insert_with(|| SystemTime::now() + ticket.life_left() / 2);
        Ok(ticket)
    }

    /// Renews the ticket if that is due. A failure is only logged, since the old ticket may last until the next
    /// attempt.
    fn refresh_if_due(&mut self) {
        if self.refresh_at.is_none_or(|at| at > SystemTime::now()) {
            return;
        }
        let Err(error) = self.refresh() else { return };
        let left = self.held().map(|ticket| ticket.life_left()).ok();
        if !std::mem::replace(&mut self.has_warned, true) {
            let login = &self.credentials;
            let seconds = left.unwrap_or_default().as_secs();
            tracing::warn!("cannot renew the Kerberos login {login}, which ends in {seconds}s: {error}");
        }
        let pause = left.map_or(LONGEST_PAUSE, |left| left / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.refresh_at = Some(SystemTime::now() + pause);
    }

    fn refresh(&mut self) -> Result<Ticket> {
        match &self.credentials {
            Credentials::Keytab { path, principal } => system::log_in(path, principal, self.cache.as_deref())?,
            Credentials::TicketCache { principal, .. } => system::renew(self.cache.as_deref(), principal.as_deref())?,
        }
        let ticket = self.held()?;
        tracing::debug!("the Kerberos login {} lasts {}s", self.credentials, ticket.life_left().as_secs());
        self.refresh_at = Some(SystemTime::now() + ticket.life_left() / 2);
        self.has_warned = false;
        Ok(ticket)
    }

    fn held(&self) -> Result<Ticket> {
        Ticket::acquire(self.cache.as_deref(), self.wanted_principal())
    }

    /// The principal to look for in the cache. A keytab's cache needs none: it holds only one, whose name the KDC may
    /// spell differently.
    fn wanted_principal(&self) -> Option<&str> {
        match &self.credentials {
            Credentials::Keytab { .. } => None,
            Credentials::TicketCache { principal, .. } => principal.as_deref(),
        }
    }

    /// Treats a ticket that expires while the job runs as an outage, because the next login or `kinit` brings a new
    /// one.
    fn classify(&self, mut error: Error) -> Error {
        if error.cause == Cause::NoTicket && self.refresh_at.is_some() {
            error.cause = Cause::Outage;
        }
        error
    }

    fn failure(&self) -> String {
        let advice = match self.credentials {
            Credentials::Keytab { .. } => "",
            Credentials::TicketCache { .. } => " (run `kinit`, or give a keytab)",
        };
        format!("cannot log in to Kerberos {}{advice}", self.credentials)
    }
}
