//! What needs the binary of release 0.1.0. These run only through `cargo xtask upgrade-check` and
//! `cargo xtask upgrade-fixtures`, which name that binary. `cargo xtask test` skips this module.

mod check;
mod make_fixtures;

use std::{env, path::PathBuf};

fn released_binary() -> PathBuf {
    env::var_os("ANABRANCH_RELEASED_BINARY").expect("run this through `cargo xtask upgrade-check`").into()
}
