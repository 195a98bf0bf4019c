//! Keeps all of a source's clients supplied with one token, which a thread renews at half its life.

use std::{
    sync::{
        Arc, Mutex, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant, SystemTime},
};

use anabranch_api::{Error, Result, lock};
use anabranch_client_backoff::Backoff;
use anabranch_client_kafka_oauth::set_token;
use rdkafka::{
    ClientContext,
    admin::AdminClient,
    client::Client,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    producer::{BaseProducer, Producer, ProducerContext},
};

use super::endpoint::{Endpoint, Token};

/// The share of its life after which a token is renewed.
const DUE: f64 = 0.5;
/// The share after which it is not relied on, since the brokers' clocks may be ahead.
const STALE: f64 = 0.8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

type Extensions = [(String, String)];

/// A Kafka client of any kind.
pub(crate) trait Holder: Send + Sync + 'static {
    fn receive(&self, token: &Token, extensions: &Extensions) -> Result<()>;
}

impl<C: ConsumerContext + 'static> Holder for BaseConsumer<C> {
    fn receive(&self, token: &Token, extensions: &Extensions) -> Result<()> {
        hand_over(self.client(), token, extensions)
    }
}

impl<C: ProducerContext + 'static> Holder for BaseProducer<C> {
    fn receive(&self, token: &Token, extensions: &Extensions) -> Result<()> {
        hand_over(self.client(), token, extensions)
    }
}

impl<C: ClientContext + 'static> Holder for AdminClient<C> {
    fn receive(&self, token: &Token, extensions: &Extensions) -> Result<()> {
        hand_over(self.inner(), token, extensions)
    }
}

fn hand_over(client: &Client<impl ClientContext>, token: &Token, extensions: &Extensions) -> Result<()> {
    let expiry = SystemTime::now() + token.life.saturating_sub(token.received.elapsed());
    let expires_ms = expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    set_token(client, &token.text, expires_ms, extensions)
        .map_err(|code| Error::unavailable(format!("the Kafka client does not take the token: {code}")))
}

pub(crate) struct Tokens {
    endpoint: Endpoint,
    extensions: Vec<(String, String)>,
    /// Held during a request, so that clients which start together cause only one.
    request_lock: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    clients: Vec<Weak<dyn Holder>>,
    /// When the last request ended, and its error, if it failed.
    failure: Option<(Instant, Error)>,
    /// When a token was last replaced only after it had gone stale.
    stale_until: Option<Instant>,
    /// The thread that renews the token ends when this is dropped.
    renewer: Option<mpsc::Sender<()>>,
}

impl State {
    /// How long it is until the token has spent this share of its life.
    fn time_until(&self, share: f64) -> Duration {
        let left = |token: &Token| token.life.mul_f64(share).saturating_sub(token.received.elapsed());
        self.token.as_ref().map_or(Duration::ZERO, left)
    }
}

impl Tokens {
    pub(super) fn new(endpoint: Endpoint, extensions: Vec<(String, String)>) -> Self {
        Self { endpoint, extensions, request_lock: Mutex::default(), state: Mutex::default() }
    }

    /// If a client that was created at `since` may have been refused only for an expired token, returns why the token
    /// was not renewed. May wait for the token endpoint.
    pub(crate) fn lapse(&self, since: Instant) -> Option<Error> {
        if let Err(error) = self.renew_at(STALE) {
            return Some(error);
        }
        let has_lapsed = lock(&self.state).stale_until.is_some_and(|end| end >= since);
        has_lapsed.then(|| Error::unavailable(format!("a token ran out before {} renewed it", self.endpoint.name())))
    }

    /// Gives a client the present token, and each later one for as long as it lives. May wait for the token endpoint.
    pub(crate) fn supply(self: &Arc<Self>, client: Arc<dyn Holder>) -> Result<()> {
        self.renew_at(STALE)?;
        let mut state = lock(&self.state);
        if state.renewer.is_none() {
            let (renewer, end) = mpsc::channel();
            let tokens = Arc::downgrade(self);
            let thread = std::thread::Builder::new().spawn(move || keep_renewing(&tokens, &end));
            thread.map_err(|cause| Error::io("cannot start a thread", &cause))?;
            state.renewer = Some(renewer);
        }
        state.token.iter().try_for_each(|token| client.receive(token, &self.extensions))?;
        state.clients.retain(|other| other.strong_count() > 0);
        state.clients.push(Arc::downgrade(&client));
        Ok(())
    }

    /// Gives all clients a new token, unless theirs has spent less than this share of its life.
    fn renew_at(&self, share: f64) -> Result<()> {
        let is_young = || !lock(&self.state).time_until(share).is_zero();
        if is_young() {
            return Ok(());
        }
        let asked = Instant::now();
        let _request_lock = lock(&self.request_lock);
        // If another thread's request ended while this one waited for the lock, its result is used.
        if is_young() {
            return Ok(());
        }
        if let Some((_, error)) = lock(&self.state).failure.as_ref().filter(|(ended, _)| *ended >= asked) {
            return Err(error.clone());
        }
        let fetched = self.endpoint.fetch();
        let mut state = lock(&self.state);
        state.failure = fetched.as_ref().err().map(|error| (Instant::now(), error.clone()));
        let token = fetched?;
        if state.token.is_some() && state.time_until(STALE).is_zero() {
            state.stale_until = Some(Instant::now());
        }
        let clients = Vec::from_iter(state.clients.iter().filter_map(Weak::upgrade));
        clients.iter().try_for_each(|client| client.receive(&token, &self.extensions))?;
        state.token = Some(token);
        // This may now be the last owner of a client, and closing one waits for its brokers.
        drop(state);
        Ok(())
    }
}

fn keep_renewing(tokens: &Weak<Tokens>, end: &mpsc::Receiver<()>) {
    let mut pause = Duration::ZERO;
    let mut backoff = None;
    while end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let Some(tokens) = tokens.upgrade() else { return };
        match tokens.renew_at(DUE) {
            Ok(()) => {
                backoff = None;
                pause = lock(&tokens.state).time_until(DUE).max(SHORTEST_PAUSE);
            }
            Err(error) => {
                if backoff.is_none() {
                    tracing::warn!("cannot renew the token for Kafka, and will try again: {}", error.message());
                }
                pause = backoff.get_or_insert_with(Backoff::for_outage).next_pause();
            }
        }
    }
}
