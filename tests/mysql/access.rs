//! Settings, rights, logins and TLS.

use super::{Mirror, hinted_sql};
use crate::support::{mysql::MySql, process::Finished, proxy::Proxy};

const CREATE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

/// `validate --connect` with other settings for the source, each as `key=value`.
fn validate(mirror: &Mirror, settings: &[&str]) -> Finished {
    let sets = Vec::from_iter(settings.iter().map(|setting| format!("--set=source.{setting}")));
    mirror.run("validate", &Vec::from_iter(sets.iter().map(String::as_str).chain(["--connect"])))
}

#[track_caller]
fn findings(mirror: &Mirror, settings: &[&str]) -> String {
    let finished = validate(mirror, settings);
    assert_ne!(finished.code, Some(0), "{finished:?}");
    finished.stdout + &finished.stderr
}

#[test]
#[ignore = "needs MySQL"]
fn the_printed_sql_gives_the_settings_and_the_least_rights() {
    let options = [
        "--gtid-mode=OFF",
        "--enforce-gtid-consistency=OFF",
        "--binlog-format=MIXED",
        "--binlog-row-image=NOBLOB",
        "--binlog-row-metadata=MINIMAL",
        "--binlog-row-value-options=PARTIAL_JSON",
    ];
    let mirror = Mirror::of(
        MySql::private(&options),
        "t: {}",
        "CREATE DATABASE other; CREATE TABLE other.top (id int PRIMARY KEY);
         CREATE TABLE other.parent (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES other.top (id) ON DELETE CASCADE);
         CREATE TABLE t (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES other.parent (id) ON DELETE CASCADE);
         INSERT INTO other.top VALUES (1), (2); INSERT INTO other.parent TABLE other.top; INSERT INTO t TABLE other.top;
         CREATE USER reader IDENTIFIED BY 'secret-1'",
    );
    mirror.run_once().assert_error(&["`gtid_mode` is OFF"]);
    let report = findings(&mirror, &[]);
    for setting in ["gtid_mode", "binlog_format", "binlog_row_image", "binlog_row_metadata", "binlog_row_value_options"]
    {
        mirror.sql(&hinted_sql(&report, &format!("the server's `{setting}`")));
    }
    let user = ["username=reader", "password=secret-1"];
    for cause in
        ["may not read the database", "may not read the binlog", "keys of `other.parent`", "keys of `other.top`"]
    {
        mirror.sql(&hinted_sql(&findings(&mirror, &user), cause));
    }
    validate(&mirror, &user).assert_success();

    let once = ["--once", "--set=source.username=reader", "--set=source.password=secret-1"];
    mirror.run("run", &once).assert_success();
    mirror.sql("DELETE FROM other.top WHERE id = 1");
    mirror.run("run", &once).assert_success();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs MySQL"]
fn passwords_work_with_and_without_tls_and_certificates_are_checked() {
    // Later versions have dropped the native plugin.
    let mirror = Mirror::of(MySql::private_8_0(&[]), "t: {}", CREATE);
    for (user, plugin) in
        [("modern", "caching_sha2_password"), ("native", "mysql_native_password"), ("sha", "sha256_password")]
    {
        mirror.sql(&format!("CREATE USER {user} IDENTIFIED WITH {plugin} BY 'secret-é'; GRANT ALL ON *.* TO {user}"));
        for mode in ["ssl-mode=disable", "ssl-mode=require"] {
            // The server then forgets that it has seen the password, and asks for it in full.
            mirror.sql("FLUSH PRIVILEGES");
            validate(&mirror, &[&format!("username={user}"), "password=secret-é", mode]).assert_success();
        }
        let report = findings(&mirror, &[&format!("username={user}"), "password=secret-wrong"]);
        assert!(report.contains("check `username` and `password`") && !report.contains("secret-"), "{report}");
    }

    let authority = format!("ssl-root-cert={}ca.pem", mirror.sql("SELECT @@datadir"));
    assert!(findings(&mirror, &["ssl-mode=verify-full"]).contains("no trusted authority"));
    // The certificate that MySQL makes for itself names no host.
    assert!(findings(&mirror, &[&authority]).contains("`ssl-mode: verify-ca`"));
    mirror.sql("ALTER USER modern REQUIRE SSL");
    let settings = [&authority, "ssl-mode=VERIFY_CA", "username=modern", "password=secret-é"];
    let sets = settings.map(|setting| format!("--set=source.{setting}"));
    mirror.run("run", &Vec::from_iter(sets.iter().map(String::as_str).chain(["--once"]))).assert_success();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs MySQL"]
fn unsuitable_servers_and_damaged_events_are_refused_by_name() {
    let mirror = Mirror::of(
        MySql::private(&["--binlog-ignore-db=ignored", "--tls-version="]),
        "t: {}",
        "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE DATABASE ignored; CREATE TABLE ignored.t LIKE t",
    );
    assert!(findings(&mirror, &["database-name=ignored"]).contains("keeps the database `ignored` out of its binlog"));
    assert!(findings(&mirror, &["ssl-mode=require"]).contains("does not offer TLS"));

    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (1, 'as it was written')");
    let proxy = Proxy::start();
    proxy.forward_to(&format!("127.0.0.1:{}", mirror.database.port()));
    proxy.replace_in_replies("as it was written", "as it has arrived");
    let through_proxy = ["--once", &format!("--set=source.port={}", proxy.address().port())];
    mirror.run("run", &through_proxy).assert_error(&["wrong checksum"]);
    mirror.assert_sync(&["t"], &[]);
}
