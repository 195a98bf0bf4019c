//! The connections to a gateway, which all tables share. Calls block, so each runs on a thread for such work.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_client_common::lock;
use anabranch_client_thrift::{self as thrift, ApplicationErrorKind, Connection};
use tokio::{sync::Semaphore, time::Instant};

use super::{Gateway, socket};
use crate::{Error, ErrorKind, Result};

/// A gateway serves 16 connections by default, and leaves further ones waiting until one of those closes.
const MAX_CONNECTIONS: usize = 8;

pub(super) struct Pool {
    gateway: Gateway,
    call_timeout: Duration,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    /// When connecting last failed, and why. Callers that were waiting then need not try too.
    failure: Mutex<Option<(Instant, Error)>>,
}

impl Pool {
    pub(super) fn new(gateway: Gateway, call_timeout: Duration) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Arc::new(Self { gateway, call_timeout, permits, idle: Mutex::default(), failure: Mutex::default() })
    }

    /// Makes one attempt at some calls, which all use the same connection.
    pub(super) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> thrift::Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = self.clone();
        let asked = Instant::now();
        let permit = self.permits.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let mut connection = pool.take(asked)?;
            let outcome = work(&mut connection);
            match outcome {
                Ok(_) | Err(thrift::Error::Exception { .. }) => lock(&pool.idle).push(connection),
                // A gateway closes connections that have been idle for a minute, so the others are likely gone too.
                Err(_) => lock(&pool.idle).clear(),
            }
            outcome.map_err(|cause| {
                Error::from(cause).context(format_args!("the Thrift gateway {}", pool.gateway.address))
            })
        });
        outcome.await.unwrap_or_else(|_| Err(Error::transient("the call to the Thrift gateway was aborted")))
    }

    fn take(&self, asked: Instant) -> Result<Connection> {
        if let Some(connection) = lock(&self.idle).pop() {
            return Ok(connection);
        }
        if let Some((_, error)) = lock(&self.failure).as_ref().filter(|(failed, _)| *failed >= asked) {
            return Err(error.clone());
        }
        socket::connect(&self.gateway, self.call_timeout)
            .inspect_err(|error| *lock(&self.failure) = Some((Instant::now(), error.clone())))
    }
}

impl From<thrift::Error> for Error {
    fn from(cause: thrift::Error) -> Self {
        // Every method declares its exceptions in this order.
        const ILLEGAL_ARGUMENT: i16 = 2;
        const ALREADY_EXISTS: i16 = 3;
        match cause {
            thrift::Error::Exception { number: ALREADY_EXISTS, .. } => Self::refused("TableExistsException"),
            thrift::Error::Exception { number: ILLEGAL_ARGUMENT, message } => {
                Self { kind: ErrorKind::Refused, ..Self::relayed(&message) }
            }
            thrift::Error::Exception { message, .. } => Self::relayed(&message),
            thrift::Error::Io(cause) => Self::transient(format!("the connection broke: {cause}")),
            thrift::Error::Malformed(cause) => Self::transient(format!("its reply is malformed: {cause}")),
            // The gateway's own fault, as when it lists a region that has just split and has no server yet.
            thrift::Error::Application(cause) if cause.kind == ApplicationErrorKind::InternalError => {
                Self::transient(cause.message)
            }
            thrift::Error::Application(cause) => Self::refused(format!("it cannot serve the call: {}", cause.message)),
            thrift::Error::Kerberos(cause) => cause.into(),
            thrift::Error::LoginRequired => Self::new(ErrorKind::Down, "it requires Kerberos"),
            thrift::Error::LoginRefused(why) => {
                Self::refused(format!("it refuses the Kerberos login; check its principal: {}", Self::relayed(&why)))
            }
        }
    }
}
