//! Certificates and keys in JKS, PKCS#12 or PEM. The content tells which.

use std::{fs::File, io::Read, path::Path};

use openssl::{
    pkcs12::Pkcs12,
    pkey::PKey,
    x509::{X509, X509VerifyResult},
};

use super::{
    contents::{Contents, Fault},
    jks,
};

const MAX_BYTES: u64 = 16 << 20;
const PEM_DASHES: &str = "-----";

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_BYTES => Err(Fault::Other(format!("it is over {} MB", MAX_BYTES >> 20))),
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Fault::Other(cause.to_string())),
    }
}

/// A key is wanted only if there is a `key_password`, which may be empty.
pub(super) fn parse(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Contents, Fault> {
    // OpenSSL takes C strings.
    if password.into_iter().chain(key_password).any(|password| password.contains('\0')) {
        return Err(Fault::Other("a password cannot hold a zero byte".into()));
    }
    if bytes.starts_with(&jks::MAGIC) {
        jks::read(bytes, password, key_password)
    } else if let Ok(archive) = Pkcs12::from_der(bytes) {
        pkcs12(&archive, password.unwrap_or_default())
    } else {
        pem(&String::from_utf8_lossy(bytes), key_password)
    }
}

fn pkcs12(archive: &Pkcs12, password: &str) -> Result<Contents, Fault> {
    let parsed = archive.parse2(password);
    // Older JDKs encrypt certificates with RC2, which OpenSSL 3 offers only on request.
    #[cfg(openssl_providers)]
    let parsed = parsed.or_else(|error| {
        let _legacy = openssl::provider::Provider::try_load(None, "legacy", true).map_err(|_| error)?;
        archive.parse2(password)
    });
    let parsed = parsed?;
    let certificates = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()).collect();
    Ok(Contents { certificates, key: parsed.pkey })
}

fn pem(text: &str, key_password: Option<&str>) -> Result<Contents, Fault> {
    let mut contents = Contents::default();
    let mut blocks = 0;
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once(PEM_DASHES).ok_or(Fault::Damaged)?;
        let (body, _) = rest.split_once("-----END ").ok_or(Fault::Damaged)?;
        let block = format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", in_lines(body));
        if label == "CERTIFICATE" {
            contents.certificates.push(X509::from_pem(block.as_bytes()).map_err(|_| Fault::Damaged)?);
        } else if let Some(password) = key_password.filter(|_| label.ends_with("PRIVATE KEY")) {
            let fault = if block.contains("ENCRYPTED") { Fault::KeyPassword } else { Fault::Damaged };
            let key = PKey::private_key_from_pem_passphrase(block.as_bytes(), password.as_bytes());
            contents.key = Some(key.map_err(|_| fault)?);
        }
        blocks += 1;
    }
    if blocks == 0 { Err(Fault::UnknownFormat) } else { Ok(contents) }
}

/// A `.properties` file gives PEM as one line, which Java takes and OpenSSL does not.
fn in_lines(body: &str) -> String {
    let has_headers = body.contains(':');
    if has_headers {
        return body.trim().to_owned();
    }
    let digits: Vec<_> = body.chars().filter(|c| !c.is_whitespace()).collect();
    digits.chunks(64).map(String::from_iter).collect::<Vec<_>>().join("\n")
}

impl Contents {
    pub(super) fn certificates_as_pem(&self) -> Result<String, Fault> {
        if self.certificates.is_empty() {
            return Err(Fault::Other("it holds no certificate".into()));
        }
        as_pem(&self.certificates)
    }

    /// The key, and its certificate followed by the issuers. A store may hold other certificates too.
    pub(super) fn identity_as_pem(mut self) -> Result<[String; 2], Fault> {
        let key = self.key.ok_or_else(|| Fault::Other("it holds no private key".into()))?;
        let is_of_key = |certificate: &X509| certificate.public_key().is_ok_and(|public| public.public_eq(&key));
        let mut next = self.certificates.iter().position(is_of_key);
        let mut chain = Vec::new();
        while let Some(index) = next {
            let certificate = self.certificates.remove(index);
            next = self.certificates.iter().position(|other| other.issued(&certificate) == X509VerifyResult::OK);
            chain.push(certificate);
        }
        if chain.is_empty() {
            return Err(Fault::Other("no certificate belongs to the private key".into()));
        }
        Ok([String::from_utf8_lossy(&key.private_key_to_pem_pkcs8()?).into_owned(), as_pem(&chain)?])
    }
}

fn as_pem(certificates: &[X509]) -> Result<String, Fault> {
    certificates.iter().map(|certificate| Ok(String::from_utf8_lossy(&certificate.to_pem()?).into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_and_foreign_files_are_faults() {
        let fault = |bytes: &[u8]| parse(bytes, None, Some("")).err();
        // Version 2, and a key entry without alias or chain, whose key claims to be 2^1016 bytes long.
        let key_entry = [&[0, 0, 0, 1, 0, 0][..], &[0; 8], &[0, 0, 0, 2, 0x30, 0xff], &[0; 4]].concat();
        let store = |count: [u8; 4]| [&jks::MAGIC[..], &[0, 0, 0, 2], &count, &key_entry, &[0; 20]].concat();
        for store in [store([0, 0, 0, 1]), store([0xff; 4])] {
            for length in jks::MAGIC.len()..=store.len() {
                assert_eq!(fault(&store[..length]), Some(Fault::Damaged), "{length}");
            }
        }
        assert_eq!(fault(b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"), Some(Fault::Damaged));
        assert_eq!(fault(b"-----BEGIN CERTIFICATE-----\nAAAA"), Some(Fault::Damaged));
        for foreign in [&b""[..], b"\xce\xce\xce\xce", b"text"] {
            assert_eq!(fault(foreign), Some(Fault::UnknownFormat));
        }
        assert!(matches!(parse(b"", Some("a\0"), None), Err(Fault::Other(_))));
    }
}
