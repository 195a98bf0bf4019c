//! GSSAPI credentials and security contexts, for the Kerberos mechanism alone.

use std::{
    ffi::c_int,
    ptr::{null, null_mut},
    slice,
    time::Duration,
};

use super::{
    c_string, cause_of,
    library::{Api, Buffer, Handle, Oid, Oids, Store, api},
};
use crate::{Error, Result, Service, error::Cause};

/// 1.2.840.113554.1.2.2
const KERBEROS: Oid = oid(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
/// 1.2.840.113554.1.2.2.1
const PRINCIPAL_NAME: Oid = oid(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");
/// 1.2.840.113554.1.2.1.4
const HOST_BASED_NAME: Oid = oid(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04");

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const NO_CREDENTIALS: u32 = 7 << 16;
const CREDENTIALS_EXPIRED: u32 = 11 << 16;

const MUTUAL: u32 = 2;
const REPLAY: u32 = 4;
const SEQUENCE: u32 = 8;
const CONFIDENTIALITY: u32 = 16;
const INTEGRITY: u32 = 32;

const fn oid(bytes: &'static [u8]) -> Oid {
    Oid { length: bytes.len() as u32, elements: bytes.as_ptr() }
}

/// A cache's ticket-granting ticket, which had not expired when it was acquired.
pub(crate) struct Ticket {
    api: &'static Api,
    handle: Handle,
    seconds_left: u32,
}

impl Ticket {
    pub(crate) fn acquire(cache: Option<&str>, principal: Option<&str>) -> Result<Self> {
        const INITIATE: c_int = 1;
        let api = api()?;
        let name = principal.map(|name| Name::import(api, name, &PRINCIPAL_NAME)).transpose()?;
        let cache = cache.map(c_string).transpose()?;
        let entry = cache.as_ref().map(|cache| [c"ccache".as_ptr(), cache.as_ptr()]);
        let store = entry.as_ref().map(|entry| Store { count: 1, elements: entry });
        let mut ticket = Self { api, handle: null_mut(), seconds_left: 0 };
        let mut minor = 0;
        // SAFETY: what the pointers point to outlives the call, and the name and the store may be null.
        let major = unsafe {
            (api.gss_acquire_cred_from)(
                &mut minor,
                name.as_ref().map_or(null_mut(), |name| name.handle),
                u32::MAX,
                &Oids { count: 1, elements: &KERBEROS },
                INITIATE,
                store.as_ref().map_or(null(), |store| store),
                &mut ticket.handle,
                null_mut(),
                &mut ticket.seconds_left,
            )
        };
        check(api, major, minor)?;
        // Some versions let a negative number wrap around.
        if ticket.seconds_left.cast_signed() <= 0 {
            return Err(Error::new(Cause::NoTicket, "the ticket has expired"));
        }
        Ok(ticket)
    }

    /// The remaining lifetime at the moment when the ticket was acquired.
    pub(crate) fn life_left(&self) -> Duration {
        Duration::from_secs(self.seconds_left.into())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function takes too.
        unsafe { (self.api.gss_release_cred)(&mut 0, &mut self.handle) };
    }
}

struct Name {
    api: &'static Api,
    handle: Handle,
}

impl Name {
    fn import(api: &'static Api, text: &str, kind: &Oid) -> Result<Self> {
        let text = c_string(text)?;
        let mut name = Self { api, handle: null_mut() };
        let mut minor = 0;
        // SAFETY: the function copies the text and the kind.
        let major = unsafe { (api.gss_import_name)(&mut minor, &input(text.as_bytes()), kind, &mut name.handle) };
        check(api, major, minor).map(|()| name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function takes too.
        unsafe { (self.api.gss_release_name)(&mut 0, &mut self.handle) };
    }
}

/// The client's end of a security context.
pub(crate) struct Context {
    ticket: Ticket,
    target: Name,
    handle: Handle,
    is_established: bool,
}

// SAFETY: MIT's handles may move between threads as long as one uses them at a time, and this type is not `Sync`.
unsafe impl Send for Context {}

impl Context {
    /// May call the KDC. Returns the first token too.
    pub(crate) fn initiate(ticket: Ticket, service: &Service) -> Result<(Self, Vec<u8>)> {
        let kind = if service.is_host_based { HOST_BASED_NAME } else { PRINCIPAL_NAME };
        let target = Name::import(ticket.api, &service.name, &kind)?;
        let mut context = Self { ticket, target, handle: null_mut(), is_established: false };
        let token = context.step(&[])?;
        Ok((context, token))
    }

    pub(crate) fn step(&mut self, token: &[u8]) -> Result<Vec<u8>> {
        let api = self.ticket.api;
        let mut minor = 0;
        let mut flags = 0;
        let mut output = Output::new(api);
        // SAFETY: the handles are live, and the arguments that are null are optional.
        let major = unsafe {
            (api.gss_init_sec_context)(
                &mut minor,
                self.ticket.handle,
                &mut self.handle,
                self.target.handle,
                &KERBEROS,
                MUTUAL | REPLAY | SEQUENCE | CONFIDENTIALITY | INTEGRITY,
                0,
                null_mut(),
                &input(token),
                null_mut(),
                &mut output.buffer,
                &mut flags,
                null_mut(),
            )
        };
        if major != CONTINUE_NEEDED {
            check(api, major, minor)?;
            if flags & MUTUAL == 0 {
                return Err(Error::fatal("the authentication was not mutual"));
            }
            self.is_established = true;
        }
        Ok(output.to_vec())
    }

    pub(crate) fn is_established(&self) -> bool {
        self.is_established
    }

    pub(crate) fn seal(&mut self, message: &[u8], encrypt: bool) -> Result<Vec<u8>> {
        let api = self.ticket.api;
        let mut minor = 0;
        let mut is_encrypted = 0;
        let message = input(message);
        let mut output = Output::new(api);
        // SAFETY: the handle is live or null, which is an error, and the message is only read.
        let major = unsafe {
            (api.gss_wrap)(&mut minor, self.handle, encrypt.into(), 0, &message, &mut is_encrypted, &mut output.buffer)
        };
        check(api, major, minor).map_err(|error| error.context("cannot wrap a message"))?;
        if encrypt && is_encrypted == 0 {
            return Err(Error::fatal("the Kerberos library cannot encrypt with this ticket"));
        }
        Ok(output.to_vec())
    }

    /// Also tells whether the message was encrypted.
    pub(crate) fn unseal(&mut self, wrapped: &[u8]) -> Result<(Vec<u8>, bool)> {
        let api = self.ticket.api;
        let mut minor = 0;
        let mut is_encrypted = 0;
        // The library may reorder a token's bytes in place.
        let mut wrapped = wrapped.to_vec();
        let mut output = Output::new(api);
        let wrapped = Buffer { length: wrapped.len(), value: wrapped.as_mut_ptr() };
        // SAFETY: the handle is live or null, which is an error, and the copy outlives the call.
        let major = unsafe {
            (api.gss_unwrap)(&mut minor, self.handle, &wrapped, &mut output.buffer, &mut is_encrypted, null_mut())
        };
        check(api, major, minor).map_err(|error| error.context("cannot unwrap a message"))?;
        Ok((output.to_vec(), is_encrypted != 0))
    }

    /// The size of the largest message that is at most `limit` bytes when wrapped.
    pub(crate) fn largest_message(&self, limit: u32, encrypt: bool) -> Result<usize> {
        let api = self.ticket.api;
        let mut minor = 0;
        let mut size = 0;
        // SAFETY: the handle is live or null, which is an error.
        let major = unsafe { (api.gss_wrap_size_limit)(&mut minor, self.handle, encrypt.into(), 0, limit, &mut size) };
        check(api, major, minor).map(|()| size as usize)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function refuses.
        unsafe { (self.ticket.api.gss_delete_sec_context)(&mut 0, &mut self.handle, null_mut()) };
    }
}

fn input(bytes: &[u8]) -> Buffer {
    Buffer { length: bytes.len(), value: bytes.as_ptr() }
}

/// A buffer that the library fills.
struct Output {
    api: &'static Api,
    buffer: Buffer,
}

impl Output {
    fn new(api: &'static Api) -> Self {
        Self { api, buffer: Buffer { length: 0, value: null() } }
    }

    fn to_vec(&self) -> Vec<u8> {
        if self.buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has set both fields, and the bytes stay until the drop.
        unsafe { slice::from_raw_parts(self.buffer.value, self.buffer.length) }.to_vec()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: the buffer is the library's, or empty.
        unsafe { (self.api.gss_release_buffer)(&mut 0, &mut self.buffer) };
    }
}

/// Turns a GSSAPI status into a result. A warning, such as for a message that is out of order, counts as an error.
fn check(api: &'static Api, major: u32, minor: u32) -> Result<()> {
    const MAJOR: c_int = 1;
    const MINOR: c_int = 2;
    if major == COMPLETE {
        return Ok(());
    }
    let (status, kind) = if minor == 0 { (major, MAJOR) } else { (minor, MINOR) };
    let mut text = Output::new(api);
    // SAFETY: the mechanism may be null. On a failure the text stays empty.
    unsafe { (api.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text.buffer) };
    let cause = match (cause_of(minor.cast_signed()), major) {
        (Cause::Other, NO_CREDENTIALS | CREDENTIALS_EXPIRED) => Cause::NoTicket,
        (cause, _) => cause,
    };
    Err(Error::new(cause, String::from_utf8_lossy(&text.to_vec()).trim_end_matches('\0')))
}
