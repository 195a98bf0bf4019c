//! The parameters that say how a connection is secured.

use std::{fs::File, io::Read, net::IpAddr, sync::Arc};

use anabranch_config_schema::{Code, FilePath, Problem};
use rustls::{
    ClientConfig,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Tls,
    verifier::{Roots, Verifier},
};

const MODE: &str = "ssl-mode";
const ROOT_CERT: &str = "ssl-root-cert";
const CERT: &str = "ssl-cert";
const KEY: &str = "ssl-key";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// For `#[serde(flatten)]` right in a connector's config: serde cannot deny unknown fields through two levels.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct TlsOptions {
    /// Whether to use TLS, and what to check. Defaults to `verify-full`, or to `disable` if the host is a loopback
    /// address and no other `ssl-` key is set.
    ssl_mode: Option<Mode>,

    /// A PEM file with the authorities that may sign the server's certificate. Defaults to those of the system.
    #[schemars(example = "/etc/ssl/db-ca.pem")]
    ssl_root_cert: Option<FilePath>,

    /// A PEM file with the job's own certificate, for a server that asks for one.
    ssl_cert: Option<FilePath>,

    /// A PEM file with the unencrypted private key of `ssl-cert`.
    ssl_key: Option<FilePath>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    /// Requires TLS, and a certificate for this host from a trusted authority.
    VerifyFull,
    /// Requires TLS, and a certificate for any host from an authority in `ssl-root-cert`.
    VerifyCa,
    /// Requires TLS. It checks nothing, unless `ssl-root-cert` makes it `verify-ca`.
    Require,
    /// As `require` if the server offers TLS, and else as `disable`.
    Prefer,
    /// Uses no TLS.
    Disable,
    /// MySQL's name for `verify-full`.
    #[serde(rename = "VERIFY_IDENTITY")]
    VerifyIdentity,
    /// MySQL's name for `verify-ca`.
    #[serde(rename = "VERIFY_CA")]
    VerifyAuthority,
    /// MySQL's name for `require`.
    #[serde(rename = "REQUIRED")]
    Required,
    /// MySQL's name for `prefer`.
    #[serde(rename = "PREFERRED")]
    Preferred,
    /// MySQL's name for `disable`.
    #[serde(rename = "DISABLED")]
    Disabled,
}

impl TlsOptions {
    /// Reads the files. It is `None` after an error.
    pub fn check(&self, host: &str, problems: &mut Vec<Problem>) -> Option<Tls> {
        let files = [(ROOT_CERT, &self.ssl_root_cert), (CERT, &self.ssl_cert), (KEY, &self.ssl_key)];
        let set_keys: Vec<_> = files.iter().filter(|(_, file)| file.is_some()).map(|(key, _)| *key).collect();
        let default = if is_loopback(host) && set_keys.is_empty() { Mode::Disable } else { Mode::VerifyFull };
        let mode = self.ssl_mode.unwrap_or(default);
        if matches!(mode, Mode::Disable | Mode::Disabled) {
            let unused = |key| Problem::warning(key, format!("it has no effect, since `{MODE}` turns TLS off"));
            problems.extend(set_keys.into_iter().map(unused));
            return Some(Tls::default());
        }
        self.build(host, mode).map_err(|problem| problems.push(problem)).ok()
    }

    fn build(&self, host: &str, mode: Mode) -> Result<Tls, Problem> {
        let roots = self.ssl_root_cert.as_ref().map(read_roots).transpose()?;
        if matches!(mode, Mode::VerifyCa | Mode::VerifyAuthority) && roots.is_none() {
            let message = format!("this mode needs `{ROOT_CERT}`, since a public authority signs for anybody's host");
            return Err(Problem::error(MODE, message).with_code(Code::MissingKey));
        }
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Problem::error("hostname", "TLS needs a DNS name or an IP address, without a port"))?;

        #[expect(deprecated, reason = "the successor, aws-lc, adds minutes to every build")]
        let provider = rustls::crypto::ring::default_provider();
        let checks_name = matches!(mode, Mode::VerifyFull | Mode::VerifyIdentity);
        let checks_issuer = checks_name || roots.is_some();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Problem::error(MODE, cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { checks_issuer, checks_name, roots, algorithms }));
        let mut config = match (&self.ssl_cert, &self.ssl_key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => builder
                .with_client_auth_cert(read_certificates(CERT, certificate)?, read_key(key)?)
                .map_err(|cause| Problem::error(KEY, format!("the key cannot be used with `{CERT}`: {cause}")))?,
            (Some(_), None) => return Err(lacks(CERT, KEY)),
            (None, Some(_)) => return Err(lacks(KEY, CERT)),
        };
        config.resumption = Resumption::disabled();
        Ok(Tls {
            connector: Some((Arc::new(config).into(), name)),
            is_required: !matches!(mode, Mode::Prefer | Mode::Preferred),
            is_checked: checks_issuer,
        })
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

fn lacks(key: &str, other: &str) -> Problem {
    Problem::error(key, format!("`{key}` needs `{other}` too")).with_code(Code::MissingKey)
}

fn read(key: &str, FilePath(path): &FilePath) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    let cause = match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => return Ok(bytes),
        Ok(_) => format!("it is over {} MB", MAX_FILE_BYTES >> 20),
        Err(cause) => cause.to_string(),
    };
    Err(Problem::error(key, format!("cannot read the file: {cause}")))
}

fn read_certificates(key: &str, file: &FilePath) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(key, file)?).collect();
    let found = certificates.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| Problem::error(key, "the file is not a list of certificates in PEM format"))
}

fn read_roots(file: &FilePath) -> Result<Roots, Problem> {
    let roots = Roots::new(read_certificates(ROOT_CERT, file)?);
    if roots.is_empty() {
        return Err(Problem::error(ROOT_CERT, "every certificate in the file is damaged"));
    }
    Ok(roots)
}

fn read_key(file: &FilePath) -> Result<PrivateKeyDer<'static>, Problem> {
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(&read(KEY, file)?)
        .map_err(|_| Problem::error(KEY, "the file has no unencrypted private key in PEM format"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether TLS is wanted, required and checked.
    fn demands(ssl_mode: Option<Mode>, host: &str) -> [bool; 3] {
        let tls = TlsOptions { ssl_mode, ..Default::default() }.check(host, &mut Vec::new()).unwrap();
        [tls.is_wanted(), tls.is_required(), tls.is_checked]
    }

    fn refusal(options: TlsOptions) -> String {
        let mut problems = Vec::new();
        assert!(options.check("localhost", &mut problems).is_none());
        format!("{}: {}", problems[0].key, problems[0].message)
    }

    #[test]
    fn certificates_are_checked_by_default_except_on_loopback() {
        for host in ["db.internal", "10.0.0.1", "localhost.example.com", "127.0.0.1.example.com", "fe80::1"] {
            assert_eq!(demands(None, host), [true; 3], "{host}");
        }
        for host in ["localhost", "127.0.0.1", "127.8.0.1", "::1"] {
            assert_eq!(demands(None, host), [false; 3], "{host}");
        }
    }

    #[test]
    fn both_spellings_of_a_mode_demand_the_same() {
        for (modes, expected) in [
            ([Mode::VerifyFull, Mode::VerifyIdentity], [true, true, true]),
            ([Mode::Require, Mode::Required], [true, true, false]),
            ([Mode::Prefer, Mode::Preferred], [true, false, false]),
            ([Mode::Disable, Mode::Disabled], [false, false, false]),
        ] {
            assert_eq!(modes.map(|mode| demands(Some(mode), "db.internal")), [expected; 2], "{modes:?}");
        }
    }

    #[test]
    fn unusable_files_and_modes_are_refused_at_their_key() {
        let file = |name: &str| Some(FilePath([env!("CARGO_MANIFEST_DIR"), name].iter().collect()));
        let none = TlsOptions::default;
        for (options, start) in [
            (TlsOptions { ssl_root_cert: file("missing"), ..none() }, "ssl-root-cert: cannot read the file"),
            (TlsOptions { ssl_root_cert: file("Cargo.toml"), ..none() }, "ssl-root-cert: the file is not a list"),
            (TlsOptions { ssl_cert: file("Cargo.toml"), ..none() }, "ssl-cert: `ssl-cert` needs `ssl-key`"),
            (TlsOptions { ssl_mode: Some(Mode::VerifyCa), ..none() }, "ssl-mode: this mode needs `ssl-root-cert`"),
        ] {
            let refusal = refusal(options);
            assert!(refusal.starts_with(start), "{refusal}");
        }
    }
}
