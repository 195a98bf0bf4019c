//! Opens a connection to a gateway, and checks that it is one.

use std::{io, time::Duration};

use anabranch_client_thrift::{self as thrift, Connection, Options, Struct};

use super::Gateway;
use crate::{Error, ErrorKind, Result};

/// The time limit for connecting, and for the first reply, which a gateway with other settings never sends.
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);
/// A gateway does not limit a page of rows by its size, so this is generous.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// The answer of `hbase thrift2` to `getThriftServerType`.
const THRIFT2: i64 = 2;

pub(super) fn connect(gateway: &Gateway, call_timeout: Duration) -> Result<Connection> {
    let address = &gateway.address;
    let down = |message| Error::new(ErrorKind::Down, message);
    let unreachable = |cause: io::Error| down(format!("cannot reach HBase's Thrift gateway at {address}: {cause}"));
    let place = |error: Error| error.context(format_args!("the Thrift gateway {address}"));
    let start = gateway.kerberos.as_ref().map(|it| it.credentials.start_blocking(it.service(address), &it.protections));
    let start = start.transpose().map_err(|error| place(error.into()))?;
    let options = Options {
        protocol: gateway.protocol,
        is_framed: gateway.max_frame_bytes.is_some(),
        max_reply_bytes: MAX_REPLY_BYTES,
    };
    let mut connection = Connection::open(address, options, GREETING_TIMEOUT).map_err(unreachable)?;
    connection.set_timeout(GREETING_TIMEOUT.min(call_timeout)).map_err(unreachable)?;
    if let Some(start) = start {
        connection.log_in(start).map_err(|cause| place(failed_login(cause)))?;
    }
    match connection.call("getThriftServerType", &Struct::new()) {
        Ok(reply) if reply.integer(0) == Some(THRIFT2) => {
            return Err(Error::refused(format!(
                "{address} is a Thrift2 gateway; name one that was started with `hbase thrift`, not `hbase thrift2`"
            )));
        }
        // An older gateway answers that it has no such call.
        Ok(_) | Err(thrift::Error::Application(_)) => {}
        Err(_) => {
            return Err(down(format!(
                "{address} does not answer as a Thrift gateway with these settings; check `thrift.framed` and \
                 `thrift.protocol`, and whether it needs Kerberos"
            )));
        }
    }
    connection.set_timeout(call_timeout).map_err(unreachable)?;
    Ok(connection)
}

/// A gateway without Kerberos does not answer a login, and retrying at once would not change that.
fn failed_login(cause: thrift::Error) -> Error {
    let cause = match cause {
        thrift::Error::Io(cause) => cause.to_string(),
        thrift::Error::Malformed(cause) => cause,
        other => return other.into(),
    };
    let advice = "check that it was started with `hbase.thrift.security.qop`";
    Error::new(ErrorKind::Down, format!("it does not answer the Kerberos login ({cause}); {advice}"))
}
