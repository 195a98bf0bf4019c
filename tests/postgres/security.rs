//! TLS, logins and rights.

use std::{fs, process::Command};

use serde_json::json;

use super::operating::{ORDERS, job_as, printed_statements};
use crate::support::{
    job::Job,
    postgres::Postgres,
    process::{self, Finished},
    project_path,
};

const PASSWORD: &str = "open-sesame";
/// It is no loopback address by its looks, but it leads to 127.0.0.1.
const AS_IF_REMOTE: &str = "hostname=0.0.0.0";

/// A private server with the table `orders`, and a job that logs in as `reader`.
fn with_reader(settings: &[&str]) -> (Postgres, Job) {
    let postgres = Postgres::private(settings);
    postgres.execute(ORDERS);
    postgres.execute(&format!("CREATE ROLE reader LOGIN SUPERUSER PASSWORD '{PASSWORD}'"));
    let job = job_as(&postgres, "reader").with_variables(vec![("ANABRANCH__SOURCE__PASSWORD", PASSWORD.into())]);
    (postgres, job)
}

fn openssl(job: &Job, arguments: &str) {
    process::run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(job.path(""))).assert_success();
}

/// Makes `NAME.crt` and `NAME.key` in the job's folder. Without an `issuer` it signs itself, as an authority.
fn certify(job: &Job, name: &str, issuer: Option<&str>, options: &str) {
    let signing = issuer.map(|it| format!("-CA {it}.crt -CAkey {it}.key -addext basicConstraints=CA:FALSE"));
    let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
    openssl(
        job,
        &format!("req -x509 {key} -out {name}.crt -subj /CN={name} {} {options}", signing.unwrap_or_default()),
    );
}

/// Turns TLS on with the certificate `name`. `reader` then gets in only with TLS, by `method`.
fn serve(postgres: &Postgres, job: &Job, name: &str, method: &str) {
    for (from, to) in [(format!("{name}.crt"), "server.crt"), (format!("{name}.key"), "server.key")] {
        postgres.server().write_file(to, fs::read(job.path(from)).unwrap());
    }
    postgres.execute("ALTER SYSTEM SET ssl = on");
    postgres.server().admit(&[&format!("hostssl all reader 127.0.0.1/32 {method}")]);
}

/// Runs `command` with these settings of the source. Whatever the outcome, no password is printed.
#[track_caller]
fn attempt(job: &Job, command: &[&str], settings: &[&str]) -> Finished {
    let mut command = job.command(command[0], &command[1..]);
    command.args(settings.iter().map(|setting| format!("--set=source.{setting}")));
    let finished = process::run(command.env("ANABRANCH_LOG", "trace"));
    assert!(!finished.stdout.contains("sesame") && !finished.stderr.contains("sesame"), "{finished:?}");
    finished
}

#[track_caller]
fn assert_connects(job: &Job, settings: &[&str]) {
    attempt(job, &["validate", "--connect"], settings).assert_success();
}

/// A run must stop at once, and not retry.
#[track_caller]
fn assert_refused(job: &Job, settings: &[&str], parts: &[&str]) {
    attempt(job, &["run"], settings).assert_error(parts);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_remote_server_needs_tls_and_a_certificate_for_its_name_from_a_trusted_authority() {
    let (postgres, job) = with_reader(&[]);
    assert_connects(&job, &[]);
    assert_refused(&job, &[AS_IF_REMOTE], &["does not offer TLS", "`ssl-mode"]);
    assert_connects(&job, &[AS_IF_REMOTE, "ssl-mode=prefer"]);

    certify(&job, "root", None, "");
    certify(&job, "other", None, "");
    // The login is bound to the certificate with the hash of its signature.
    certify(&job, "server", Some("root"), "-sha384 -addext subjectAltName=IP:0.0.0.0");
    serve(&postgres, &job, "server", "scram-sha-256");
    let untrusted = ["no trusted authority has signed it", "`ssl-root-cert`"];
    assert_refused(&job, &[AS_IF_REMOTE], &untrusted);
    for mode in ["verify-full", "verify-ca", "require", "prefer"] {
        assert_refused(&job, &[AS_IF_REMOTE, "ssl-root-cert=other.crt", &format!("ssl-mode={mode}")], &untrusted);
    }
    assert_refused(&job, &["ssl-root-cert=root.crt"], &["not valid for name \"127.0.0.1\"", "`hostname`"]);
    assert_refused(&job, &[], &["no pg_hba.conf entry", "`ssl-mode`"]);
    assert_connects(&job, &["ssl-root-cert=root.crt", "ssl-mode=VERIFY_CA"]);
    assert_connects(&job, &["ssl-mode=require"]);

    let mut trusting = job.command("validate", &["--connect", &format!("--set=source.{AS_IF_REMOTE}")]);
    process::run(trusting.env("SSL_CERT_FILE", job.path("root.crt"))).assert_success();

    let checked = [AS_IF_REMOTE, "ssl-root-cert=root.crt"];
    attempt(&job, &["run", "--once"], &checked).assert_success();
    postgres.execute("UPDATE orders SET note = repeat('long', 100000)");
    attempt(&job, &["run", "--once"], &checked).assert_success();
    assert!(job.read("lake", "orders") == [json!({"id": 1, "note": "long".repeat(100_000)})]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_self_signed_certificate_can_be_trusted_and_the_job_can_log_in_with_its_own() {
    let (postgres, job) = with_reader(&[]);
    for name in ["server", "twin"] {
        certify(&job, name, None, "-addext subjectAltName=IP:127.0.0.1");
    }
    certify(&job, "reader", Some("server"), "");
    postgres.execute("ALTER SYSTEM SET ssl_ca_file = 'server.crt'");
    serve(&postgres, &job, "server", "cert");
    assert_refused(&job, &["ssl-root-cert=twin.crt"], &["no trusted authority has signed it"]);
    assert_refused(&job, &["ssl-root-cert=server.crt"], &["client certificate", "`ssl-cert`"]);
    assert_connects(&job, &["ssl-root-cert=server.crt", "ssl-cert=reader.crt", "ssl-key=reader.key"]);
    let mismatched = attempt(&job, &["validate"], &["ssl-cert=reader.crt", "ssl-key=twin.key"]).assert_code(2);
    assert!(mismatched.stdout.contains("the key cannot be used with `ssl-cert`"), "{mismatched:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_kind_of_password_works_and_a_wrong_one_is_named_but_not_printed() {
    // The server takes SCRAM for a password that is stored for it, whatever the method.
    for (stored_as, method) in [("scram-sha-256", "scram-sha-256"), ("md5", "md5"), ("md5", "password")] {
        let (postgres, job) = with_reader(&[&format!("password_encryption='{stored_as}'")]);
        postgres.server().admit(&[&format!("host all reader 127.0.0.1/32 {method}")]);
        assert_connects(&job, &[]);
        assert_refused(&job, &["password=wrong-sesame"], &["password authentication failed", "`password`"]);
        assert_refused(&job, &["database-name=absent"], &["\"absent\" does not exist", "`database-name`"]);
        assert_refused(&job_as(&postgres, "reader"), &[], &["asks for the password of `reader`"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_documented_rights_are_enough_and_each_is_needed() {
    let postgres = Postgres::private(&[]);
    postgres.execute(&format!(
        "{ORDERS}; CREATE TABLE customers (id int PRIMARY KEY); REVOKE ALL ON SCHEMA public FROM PUBLIC"
    ));
    postgres.execute("INSERT INTO customers VALUES (1)");
    let manual = fs::read_to_string(project_path("docs/sources/postgres.md")).unwrap();
    postgres.execute(manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap());
    postgres.execute(&format!("ALTER PUBLICATION anabranch_shop RENAME TO {}", postgres.name()));
    let job = job_as(&postgres, "replicator");
    assert_connects(&job, &[]);

    job.run_once().assert_success();
    postgres.execute("INSERT INTO orders VALUES (2, 'later')");
    job.run_once().assert_success();
    assert_eq!(job.read("lake", "orders").len(), 2);
    job.run("verify", &[]).assert_success();

    for revoke in [
        "ALTER ROLE replicator NOREPLICATION",
        "REVOKE USAGE ON SCHEMA public FROM replicator",
        "REVOKE SELECT ON orders FROM replicator",
    ] {
        postgres.execute(revoke);
        postgres.execute(&printed_statements(&job).concat());
        assert_connects(&job, &[]);
    }
    let removed = job.run("detach", &[]).assert_success().stdout;
    assert!(removed.contains("replication slot") && !removed.contains("publication"), "{removed}");
    assert_eq!(postgres.execute("SELECT count(*) FROM pg_publication"), "1");
}
