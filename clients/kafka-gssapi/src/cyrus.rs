//! The functions of `sasl/sasl.h` that librdkafka calls.
//!
//! They rely on what that header asks of a caller: pointers are valid, strings end in a zero, and one thread at a time
//! uses a connection, from `sasl_client_new` until `sasl_dispose`.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    ptr, slice,
};

use crate::{Exchange, Login};

const CONTINUE: c_int = 1;
const OK: c_int = 0;
const FAIL: c_int = -1;

/// What C knows as the opaque `sasl_conn_t`.
struct Connection {
    exchange: Exchange,
    /// C keeps pointers to this field and the next until its next call.
    token: Vec<u8>,
    error: CString,
}

impl Connection {
    /// # Safety
    /// `token` and `length` must be places to write to.
    unsafe fn answer(
        &mut self,
        result: Result<Vec<u8>, String>,
        token: *mut *const c_char,
        length: *mut c_uint,
    ) -> c_int {
        match result {
            Ok(answer) => self.token = answer,
            Err(error) => {
                self.error = CString::new(error.replace('\0', "")).unwrap_or_default();
                return FAIL;
            }
        }
        // SAFETY: the caller vouches for both.
        unsafe {
            token.write(self.token.as_ptr().cast());
            length.write(self.token.len() as c_uint);
        }
        if self.exchange.is_complete() { OK } else { CONTINUE }
    }
}

#[unsafe(no_mangle)]
extern "C" fn sasl_client_init(_callbacks: *const c_void) -> c_int {
    OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_client_new(
    service: *const c_char,
    host: *const c_char,
    _local_address: *const c_char,
    _remote_address: *const c_char,
    _callbacks: *const c_void,
    _flags: c_uint,
    connection: *mut *mut Connection,
) -> c_int {
    // SAFETY: both are strings that outlive this call.
    let [service, host] = [service, host].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let Some(login) = Login::registered(&service) else { return FAIL };
    let exchange = Exchange { login, host: host.into_owned(), handshake: None };
    let new = Box::new(Connection { exchange, token: Vec::new(), error: CString::default() });
    // SAFETY: the caller gives a place for the pointer.
    unsafe { connection.write(Box::into_raw(new)) };
    OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_client_start(
    connection: *mut Connection,
    _mechanisms: *const c_char,
    _prompts: *mut c_void,
    token: *mut *const c_char,
    length: *mut c_uint,
    _chosen_mechanism: *mut *const c_char,
) -> c_int {
    // SAFETY: the connection is live and ours alone, and the caller gives places for the token.
    unsafe {
        let result = (*connection).exchange.start();
        (*connection).answer(result, token, length)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_client_step(
    connection: *mut Connection,
    challenge: *const u8,
    challenge_length: c_uint,
    _prompts: *mut c_void,
    token: *mut *const c_char,
    length: *mut c_uint,
) -> c_int {
    // SAFETY: as in `sasl_client_start`. The challenge is null, or has this length.
    unsafe {
        let challenge =
            if challenge.is_null() { &[] } else { slice::from_raw_parts(challenge, challenge_length as usize) };
        let result = (*connection).exchange.step(challenge);
        (*connection).answer(result, token, length)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_dispose(connection: *mut *mut Connection) {
    // SAFETY: the place holds null, or the box that `sasl_client_new` gave away.
    unsafe {
        let old = connection.replace(ptr::null_mut());
        if !old.is_null() {
            drop(Box::from_raw(old));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_errdetail(connection: *mut Connection) -> *const c_char {
    // SAFETY: the connection is live.
    unsafe { (*connection).error.as_ptr() }
}

/// Called only when `sasl_client_new` has failed.
#[unsafe(no_mangle)]
extern "C" fn sasl_errstring(_code: c_int, _languages: *const c_char, _language: *mut *const c_char) -> *const c_char {
    c"no Kerberos login is registered for this client".as_ptr()
}

/// librdkafka calls this only for its debug log, and tolerates a failure.
#[unsafe(no_mangle)]
extern "C" fn sasl_getprop(_connection: *mut Connection, _property: c_int, _value: *mut *const c_void) -> c_int {
    FAIL
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sasl_listmech(
    _connection: *mut Connection,
    _user: *const c_char,
    _prefix: *const c_char,
    _separator: *const c_char,
    _suffix: *const c_char,
    list: *mut *const c_char,
    _length: *mut c_uint,
    _count: *mut c_int,
) -> c_int {
    // SAFETY: the caller gives a place for the list.
    unsafe { list.write(c"GSSAPI".as_ptr()) };
    OK
}
