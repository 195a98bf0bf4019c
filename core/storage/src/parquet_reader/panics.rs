//! The Parquet library panics at some damaged input. To a user that is an error in the file, and not a crash.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use super::Cause;

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic in `read` into its error, and keeps the panic's own report off the terminal.
pub(super) fn without_panic<T>(read: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                report(panic);
            }
        }));
    });
    IS_READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("the file is damaged: {}", message.unwrap_or("it cannot be decoded")).into())
    })
}
