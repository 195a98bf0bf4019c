//! Safe handles on MIT Kerberos. This is the only module of the crate that may use `unsafe`.

mod gss;
mod krb5;
mod library;

use std::ffi::CString;

pub(crate) use self::{
    gss::{Context, Ticket},
    krb5::{log_in, principal_of_cache, renew},
};
use crate::{Error, Result, error::Cause};

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::fatal("a name holds a zero byte"))
}

/// Classifies an error code of `krb5.h`, which GSSAPI passes on as its minor status.
fn cause_of(code: i32) -> Cause {
    const SERVICE_UNAVAILABLE: i32 = -1_765_328_355;
    const TICKET_EXPIRED: i32 = -1_765_328_352;
    const NOT_IN_CACHE: i32 = -1_765_328_243;
    const KDC_UNREACHABLE: i32 = -1_765_328_228;
    const NO_CACHE_FILE: i32 = -1_765_328_189;
    const KDC_NOT_RESOLVED: i32 = -1_765_328_164;
    match code {
        SERVICE_UNAVAILABLE | KDC_UNREACHABLE | KDC_NOT_RESOLVED => Cause::Outage,
        TICKET_EXPIRED | NOT_IN_CACHE | NO_CACHE_FILE => Cause::NoTicket,
        _ => Cause::Other,
    }
}
