//! The functions of `gssapi.h`, `gssapi_ext.h` and `krb5.h` that we call, found at run time.

use std::{
    error::Error as _,
    ffi::{c_char, c_int, c_void},
    sync::OnceLock,
};

use libloading::Library;

use crate::{Error, Result};

/// Its handle also finds the functions of libkrb5, which it depends on.
const FILE: &str = "libgssapi_krb5.so.2";

/// Any of the library's opaque pointers.
pub(super) type Handle = *mut c_void;

#[repr(C)]
pub(super) struct Buffer {
    pub(super) length: usize,
    pub(super) value: *const u8,
}

#[repr(C)]
pub(super) struct Oid {
    pub(super) length: u32,
    pub(super) elements: *const u8,
}

/// `gss_OID_set_desc`.
#[repr(C)]
pub(super) struct Oids {
    pub(super) count: usize,
    pub(super) elements: *const Oid,
}

/// `gss_key_value_set_desc`.
#[repr(C)]
pub(super) struct Store {
    pub(super) count: u32,
    pub(super) elements: *const [*const c_char; 2],
}

/// `krb5_creds`, with room to spare for the fields that only the library reads. It has 120 bytes on 64-bit Linux.
#[repr(C)]
pub(super) struct Creds {
    pub(super) magic: i32,
    pub(super) client: Handle,
    pub(super) rest: [u64; 30],
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            fn open(file: &str) -> Result<Self, libloading::Error> {
                // SAFETY: the library has no demands on who loads it, the types are those of its headers, and it
                // stays loaded as long as the pointers live.
                unsafe {
                    let library = Library::new(file)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    gss_acquire_cred_from(
        *mut u32, Handle, u32, *const Oids, c_int, *const Store, *mut Handle, *mut Handle, *mut u32
    ) -> u32;
    gss_delete_sec_context(*mut u32, *mut Handle, *mut Buffer) -> u32;
    gss_display_status(*mut u32, u32, c_int, *const Oid, *mut u32, *mut Buffer) -> u32;
    gss_import_name(*mut u32, *const Buffer, *const Oid, *mut Handle) -> u32;
    gss_init_sec_context(
        *mut u32, Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, *mut Handle, *mut Buffer,
        *mut u32, *mut u32
    ) -> u32;
    gss_release_buffer(*mut u32, *mut Buffer) -> u32;
    gss_release_cred(*mut u32, *mut Handle) -> u32;
    gss_release_name(*mut u32, *mut Handle) -> u32;
    gss_unwrap(*mut u32, Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32) -> u32;
    gss_wrap(*mut u32, Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer) -> u32;
    gss_wrap_size_limit(*mut u32, Handle, c_int, u32, u32, *mut u32) -> u32;
    krb5_cc_cache_match(Handle, Handle, *mut Handle) -> i32;
    krb5_cc_close(Handle, Handle) -> i32;
    krb5_cc_default(Handle, *mut Handle) -> i32;
    krb5_cc_get_principal(Handle, Handle, *mut Handle) -> i32;
    krb5_cc_initialize(Handle, Handle, Handle) -> i32;
    krb5_cc_resolve(Handle, *const c_char, *mut Handle) -> i32;
    krb5_cc_store_cred(Handle, Handle, *mut Creds) -> i32;
    krb5_free_context(Handle);
    krb5_free_cred_contents(Handle, *mut Creds);
    krb5_free_error_message(Handle, *const c_char);
    krb5_free_principal(Handle, Handle);
    krb5_free_string(Handle, *mut c_char);
    krb5_get_error_message(Handle, i32) -> *const c_char;
    krb5_get_init_creds_keytab(Handle, *mut Creds, Handle, Handle, i32, *const c_char, Handle) -> i32;
    krb5_get_renewed_creds(Handle, *mut Creds, Handle, Handle, *const c_char) -> i32;
    krb5_init_context(*mut Handle) -> i32;
    krb5_kt_close(Handle, Handle) -> i32;
    krb5_kt_resolve(Handle, *const c_char, *mut Handle) -> i32;
    krb5_parse_name(Handle, *const c_char, *mut Handle) -> i32;
    krb5_unparse_name(Handle, Handle, *mut *mut c_char) -> i32;
}

pub(super) fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    API.get_or_init(|| load(FILE)).as_ref().map_err(Error::clone)
}

fn load(file: &str) -> Result<Api> {
    Api::open(file).map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::fatal(format!(
            "MIT Kerberos is not installed; its package is libgssapi-krb5-2 on Debian and krb5-libs on Red Hat: {cause}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_its_package() {
        let error = load("libgssapi_absent.so.2").err().unwrap();
        assert!(!error.is_outage());
        assert!(error.to_string().contains("krb5-libs on Red Hat: libgssapi_absent.so.2: cannot open"), "{error}");
    }
}
