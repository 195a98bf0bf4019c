//! The two fields of an X.509 certificate that rustls does not give out.

use ring::digest::{SHA256, SHA384, SHA512, digest};

const VERSION_TAG: u8 = 0xa0;
/// The object identifiers 1.2.840.113549.1.1 and 1.2.840.10045.4, under which one or two more numbers name the hash.
const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01];
const ECDSA: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04];

/// Hashes a certificate with the hash of its own signature, or with SHA-256 in place of MD5 and SHA-1.
pub(crate) fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    let fields = split(certificate)?.content;
    let signature_algorithm = split(split(fields)?.rest)?.content;
    let identifier = split(signature_algorithm)?.content;
    let hash = match (identifier.strip_prefix(RSA), identifier.strip_prefix(ECDSA)) {
        (Some([4 | 5 | 11]), _) | (_, Some([1] | [3, 2])) => &SHA256,
        (Some([12]), _) | (_, Some([3, 3])) => &SHA384,
        (Some([13]), _) | (_, Some([3, 4])) => &SHA512,
        _ => return None,
    };
    Some(digest(hash, certificate).as_ref().to_vec())
}

/// Returns the `SubjectPublicKeyInfo` of a certificate of version 1, which rustls refuses to read.
pub(crate) fn version_1_key(certificate: &[u8]) -> Option<&[u8]> {
    let mut fields = split(split(certificate)?.content)?.content;
    if fields.first() == Some(&VERSION_TAG) {
        return None;
    }
    // The serial number, the algorithm, the issuer, the validity and the subject come first.
    for _ in 0..5 {
        fields = split(fields)?.rest;
    }
    fields.get(..fields.len() - split(fields)?.rest.len())
}

struct Element<'a> {
    content: &'a [u8],
    rest: &'a [u8],
}

/// Splits off the first DER element.
fn split(der: &[u8]) -> Option<Element<'_>> {
    let (length, after) = match *der {
        [_, short @ ..=0x7f, ref after @ ..] => (usize::from(short), after),
        [_, 0x81, low, ref after @ ..] => (usize::from(low), after),
        [_, 0x82, high, low, ref after @ ..] => (usize::from(u16::from_be_bytes([high, low])), after),
        _ => return None,
    };
    let (content, rest) = after.split_at_checked(length)?;
    Some(Element { content, rest })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn element(tag: u8, content: &[u8]) -> Vec<u8> {
        let length = content.len() as u16;
        let prefix = if length < 0x80 { vec![tag, length as u8] } else { [[tag, 0x82], length.to_be_bytes()].concat() };
        [&prefix, content].concat()
    }

    fn certificate(version: &[u8], algorithm: &[u8]) -> Vec<u8> {
        let signed = [version, &element(0x30, &[7; 60]).repeat(5), &element(0x30, b"key")].concat();
        element(0x30, &[element(0x30, &signed), element(0x30, &element(6, algorithm)), element(3, b"sign")].concat())
    }

    #[test]
    fn the_binding_uses_the_hash_of_the_signature() {
        for (family, last, hash) in
            [(RSA, &[5][..], &SHA256), (RSA, &[11], &SHA256), (RSA, &[13], &SHA512), (ECDSA, &[3, 3], &SHA384)]
        {
            let der = certificate(&[], &[family, last].concat());
            assert_eq!(end_point_hash(&der).unwrap(), digest(hash, &der).as_ref());
        }
        let ed25519 = [0x2b, 0x65, 0x70];
        assert_eq!(end_point_hash(&certificate(&[], &ed25519)), None);
    }

    #[test]
    fn only_a_certificate_of_version_1_gives_its_key() {
        assert_eq!(version_1_key(&certificate(&[], RSA)).unwrap(), element(0x30, b"key"));
        assert_eq!(version_1_key(&certificate(&element(VERSION_TAG, &[2, 1, 2]), RSA)), None);
    }

    #[test]
    fn a_cut_certificate_gives_nothing() {
        let der = certificate(&[], &[RSA, &[11]].concat());
        for length in 0..der.len() {
            assert_eq!((end_point_hash(&der[..length]), version_1_key(&der[..length])), (None, None));
        }
    }
}
