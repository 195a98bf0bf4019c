//! Reads Java's JKS stores.

use openssl::{
    pkey::{PKey, Private},
    sha::Sha1,
    x509::X509,
};

use super::contents::{Contents, Fault};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
/// The format hashes these words between the password and the content.
const DIGEST_WORDS: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// As in Java, the store's checksum is checked only with a `password`. Keys are opened only with a `key_password`.
pub(super) fn read(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Contents, Fault> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(Fault::Damaged)?;
    let entries = entries(Cursor(body)).ok_or(Fault::Damaged)?;
    if password.is_some_and(|password| sha1(&[&utf16(password), DIGEST_WORDS, body]) != *digest) {
        return Err(Fault::StorePassword);
    }
    let mut contents = Contents::default();
    for Entry { key, chain } in entries {
        // Of a key's chain, Java trusts only the first certificate.
        for der in chain.into_iter().take(if key_password.is_some() { usize::MAX } else { 1 }) {
            contents.certificates.push(X509::from_der(der).map_err(|_| Fault::Damaged)?);
        }
        if let Some((key, password)) = key.zip(key_password) {
            if contents.key.is_some() {
                return Err(Fault::Other("it holds more than one private key".into()));
            }
            contents.key = Some(open_key(key, &utf16(password))?);
        }
    }
    Ok(contents)
}

struct Entry<'a> {
    key: Option<&'a [u8]>,
    chain: Vec<&'a [u8]>,
}

fn entries(mut cursor: Cursor<'_>) -> Option<Vec<Entry<'_>>> {
    let _magic = cursor.number(4)?;
    let version = cursor.number(4)?;
    let count = cursor.number(4)?;
    let mut entries = Vec::new();
    for _ in 0..count {
        let tag = cursor.number(4)?;
        let _alias = cursor.sized(2)?;
        let _time = cursor.take(8)?;
        let (key, certificates) = match tag {
            KEY_ENTRY => (Some(cursor.sized(4)?), cursor.number(4)?),
            CERTIFICATE_ENTRY => (None, 1),
            _ => return None,
        };
        let certificate = |_| {
            let _type = if version == 1 { &[] } else { cursor.sized(2)? };
            cursor.sized(4)
        };
        entries.push(Entry { key, chain: (0..certificates).map(certificate).collect::<Option<_>>()? });
    }
    cursor.0.is_empty().then_some(entries)
}

/// `der` is an `EncryptedPrivateKeyInfo`. Its data is a salt, the key masked with a chain of digests, and a checksum.
fn open_key(der: &[u8], password: &[u8]) -> Result<PKey<Private>, Fault> {
    let parts = || {
        let mut fields = Cursor(Cursor(der).der_value()?);
        let _algorithm = fields.der_value()?;
        let data = fields.der_value()?;
        let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>()?;
        Some((*salt, rest.split_last_chunk::<DIGEST_BYTES>()?))
    };
    let (mut mask, (masked, checksum)) = parts().ok_or(Fault::Damaged)?;
    let mut key = Vec::with_capacity(masked.len());
    for block in masked.chunks(DIGEST_BYTES) {
        mask = sha1(&[password, &mask]);
        key.extend(block.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    }
    if sha1(&[password, &key]) != *checksum {
        return Err(Fault::KeyPassword);
    }
    PKey::private_key_from_pkcs8(&key).map_err(|_| Fault::Damaged)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    let mut hasher = Sha1::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finish()
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.0.split_off(..bytes)
    }

    fn number(&mut self, bytes: usize) -> Option<u32> {
        Some(self.take(bytes)?.iter().fold(0, |number, &byte| (number << 8) | u32::from(byte)))
    }

    fn sized(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.number(length_bytes)?;
        self.take(length as usize)
    }

    fn der_value(&mut self) -> Option<&'a [u8]> {
        match (self.take(1)?, self.number(1)? as usize) {
            (_tag, length @ ..0x80) => self.take(length),
            (_tag, long_form) => self.sized(long_form - 0x80),
        }
    }
}
