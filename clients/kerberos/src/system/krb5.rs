//! Fills and renews ticket caches, as `kinit` does.

use std::{
    ffi::CStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::{null, null_mut},
};

use super::{
    c_string, cause_of,
    library::{Api, Creds, Handle, api},
};
use crate::{Error, Result};

/// Replaces what the cache holds with a new ticket.
pub(crate) fn log_in(keytab: &Path, principal: &str, cache: Option<&str>) -> Result<()> {
    let mut call = Call::new()?;
    File::open(keytab).map_err(|cause| Error::fatal(format!("cannot read the keytab: {cause}")))?;
    let name = c_string([b"FILE:", keytab.as_os_str().as_bytes()].concat())?;
    call.parse_principal(principal)?;
    call.open_cache(cache)?;
    let Call { api, context, .. } = call;
    // SAFETY: the handles are live and of this context, and the name ends in a zero.
    unsafe {
        let code = (api.krb5_kt_resolve)(context, name.as_ptr(), &mut call.keytab);
        call.check(code)?;
        let client = call.principal;
        let keytab = call.keytab;
        let code = (api.krb5_get_init_creds_keytab)(context, &mut call.creds, client, keytab, 0, null(), null_mut());
        call.check(code)?;
    }
    call.store()
}

/// Replaces the cache's ticket with one that ends later.
pub(crate) fn renew(cache: Option<&str>, principal: Option<&str>) -> Result<()> {
    let mut call = Call::on_filled_cache(cache, principal)?;
    // SAFETY: the handles are live and of this context.
    let code =
        unsafe { (call.api.krb5_get_renewed_creds)(call.context, &mut call.creds, call.principal, call.cache, null()) };
    call.check(code)?;
    call.store()
}

/// The full name of the cache's principal.
pub(crate) fn principal_of_cache(cache: Option<&str>, principal: Option<&str>) -> Result<String> {
    let call = Call::on_filled_cache(cache, principal)?;
    let mut text = null_mut();
    // SAFETY: the principal is live and of this context, and on success the string is ours to free.
    unsafe {
        call.check((call.api.krb5_unparse_name)(call.context, call.principal, &mut text))?;
        let name = CStr::from_ptr(text).to_string_lossy().into_owned();
        (call.api.krb5_free_string)(call.context, text);
        Ok(name)
    }
}

/// Owns what one operation gets from the library. A handle is null until it is set, which happens once.
struct Call {
    api: &'static Api,
    context: Handle,
    principal: Handle,
    keytab: Handle,
    cache: Handle,
    creds: Creds,
}

impl Call {
    fn new() -> Result<Self> {
        let api = api()?;
        let none = null_mut();
        let creds = Creds { magic: 0, client: none, rest: [0; 30] };
        let mut call = Self { api, context: none, principal: none, keytab: none, cache: none, creds };
        // SAFETY: it only writes the handle.
        let code = unsafe { (api.krb5_init_context)(&mut call.context) };
        call.check(code).map_err(|error| error.context("cannot read krb5.conf"))?;
        Ok(call)
    }

    /// The named cache, else the principal's among the user's caches, else the default one.
    fn on_filled_cache(cache: Option<&str>, principal: Option<&str>) -> Result<Self> {
        let mut call = Self::new()?;
        principal.map(|name| call.parse_principal(name)).transpose()?;
        if cache.is_none() && principal.is_some() {
            // SAFETY: the principal is live and of this context.
            let code = unsafe { (call.api.krb5_cc_cache_match)(call.context, call.principal, &mut call.cache) };
            call.check(code)?;
        } else {
            call.open_cache(cache)?;
        }
        if principal.is_none() {
            // SAFETY: the cache is live and of this context.
            let code = unsafe { (call.api.krb5_cc_get_principal)(call.context, call.cache, &mut call.principal) };
            call.check(code)?;
        }
        Ok(call)
    }

    fn parse_principal(&mut self, name: &str) -> Result<()> {
        let name = c_string(name)?;
        // SAFETY: the context is live, and the name ends in a zero.
        let code = unsafe { (self.api.krb5_parse_name)(self.context, name.as_ptr(), &mut self.principal) };
        self.check(code)
    }

    fn open_cache(&mut self, name: Option<&str>) -> Result<()> {
        let name = name.map(c_string).transpose()?;
        // SAFETY: the context is live, and the name ends in a zero.
        let code = unsafe {
            match &name {
                Some(name) => (self.api.krb5_cc_resolve)(self.context, name.as_ptr(), &mut self.cache),
                None => (self.api.krb5_cc_default)(self.context, &mut self.cache),
            }
        };
        self.check(code)
    }

    fn store(mut self) -> Result<()> {
        // SAFETY: both callers have opened the cache and had the library fill `creds`.
        let code = unsafe {
            self.check((self.api.krb5_cc_initialize)(self.context, self.cache, self.creds.client))?;
            (self.api.krb5_cc_store_cred)(self.context, self.cache, &mut self.creds)
        };
        self.check(code)
    }

    fn check(&self, code: i32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: both functions take a null context too, and the message is never null.
        unsafe {
            let text = (self.api.krb5_get_error_message)(self.context, code);
            let error = Error::new(cause_of(code), CStr::from_ptr(text).to_string_lossy());
            (self.api.krb5_free_error_message)(self.context, text);
            Err(error)
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.context.is_null() {
            return;
        }
        // SAFETY: each is freed once, before its context. The first two take what is null or all zeros.
        unsafe {
            (self.api.krb5_free_cred_contents)(self.context, &mut self.creds);
            (self.api.krb5_free_principal)(self.context, self.principal);
            if !self.keytab.is_null() {
                (self.api.krb5_kt_close)(self.context, self.keytab);
            }
            if !self.cache.is_null() {
                (self.api.krb5_cc_close)(self.context, self.cache);
            }
            (self.api.krb5_free_context)(self.context);
        }
    }
}
