//! Replaces the fixtures in `tests/fixtures/0.1.0`.

use std::{env, path::PathBuf};

use crate::{support::project_path, upgrade};

/// The variable keeps a plain `cargo test -- --ignored` from changing the checkout.
fn neutral_release() -> PathBuf {
    assert!(env::var_os("ANABRANCH_MAKE_FIXTURES").is_some(), "run this through `cargo xtask upgrade-fixtures`");
    project_path("tests/released/neutral.sh")
}

#[test]
#[ignore = "needs the release"]
fn files() {
    upgrade::files::make(&neutral_release());
}

#[test]
#[ignore = "needs the release, Kafka, HBase and Kudu"]
fn kafka() {
    upgrade::kafka::make(&neutral_release());
}

#[test]
#[ignore = "needs the release and Kudu"]
fn standby() {
    upgrade::standby::make(&neutral_release());
}
