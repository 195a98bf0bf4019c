//! Turns the stored bytes of a string into UTF-8, as the server does for a query.
//!
//! MySQL's tables of the older character sets differ from every standard's in a few places, so they are taken from the
//! server itself.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{Result, lock};
use anabranch_client_mysql::quote_identifier;

use crate::server::Server;

/// It has over a million characters of four bytes, too many to ask the server for.
pub(crate) const UNSUPPORTED: &str = "gb18030";

pub(crate) enum Charset {
    Utf8,
    Utf16 {
        is_little_endian: bool,
    },
    Utf32,
    Listed {
        /// The character of each code of one byte.
        short: Box<[Option<char>; 256]>,
        /// Those of two or three bytes, by their bytes as a big-endian number.
        long: foldhash::HashMap<u32, char>,
        keeps_ascii: bool,
    },
}

pub(crate) fn is_utf8(name: &str) -> bool {
    matches!(name, "utf8" | "utf8mb3" | "utf8mb4")
}

/// The name of each collation's character set and the most bytes that a character takes there, by the collation's id.
pub(crate) struct Collations(BTreeMap<u16, (String, u8)>);

impl Collations {
    pub(crate) async fn load(server: &Server) -> Result<Self> {
        let sql = "SELECT ID, CHARACTER_SET_NAME, MAXLEN FROM information_schema.COLLATIONS
                   JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME)";
        let entry = |[id, name, max_bytes]: [String; 3]| Some((id.parse().ok()?, (name, max_bytes.parse().ok()?)));
        Ok(Self(server.select(sql).await?.into_iter().filter_map(entry).collect()))
    }

    pub(crate) fn get(&self, id: u16) -> Option<(&str, u8)> {
        self.0.get(&id).map(|(name, max_bytes)| (name.as_str(), *max_bytes))
    }

    /// Returns `None` if strings of that collation cannot be read.
    pub(crate) async fn charset(&self, server: &Server, id: u16) -> Result<Option<Arc<Charset>>> {
        let Some((name, max_bytes)) = self.get(id).filter(|(name, _)| *name != UNSUPPORTED) else { return Ok(None) };
        if let Some(known) = lock(&server.charsets).get(name) {
            return Ok(Some(known.clone()));
        }
        let charset = Arc::new(match name {
            // Only labels are read as text although they are binary.
            _ if is_utf8(name) || name == "binary" => Charset::Utf8,
            "ucs2" | "utf16" | "utf16le" => Charset::Utf16 { is_little_endian: name == "utf16le" },
            "utf32" => Charset::Utf32,
            _ => Charset::ask_for(server, name, max_bytes).await?,
        });
        lock(&server.charsets).insert(name.to_owned(), charset.clone());
        Ok(Some(charset))
    }
}

impl Charset {
    async fn ask_for(server: &Server, name: &str, max_bytes: u8) -> Result<Self> {
        let digits = Vec::from_iter((0..16).map(|digit| format!("SELECT {digit}"))).join(" UNION ALL ");
        // A longer code starts with a byte that is not ASCII. The Japanese ones of three bytes start with 0x8f.
        let codes = [
            "SELECT n FROM bytes",
            "SELECT a.n * 256 + b.n FROM bytes a, bytes b WHERE a.n >= 128",
            "SELECT 143 * 65536 + a.n * 256 + b.n FROM bytes a, bytes b WHERE a.n >= 128 AND b.n >= 128",
        ];
        let codes = codes[..usize::from(max_bytes).clamp(1, codes.len())].join(" UNION ALL ");
        let sql = format!(
            "WITH digits (n) AS ({digits}), bytes (n) AS (SELECT a.n * 16 + b.n FROM digits a, digits b), codes (n) AS ({codes})
            SELECT n, CONVERT(text USING utf8mb4) FROM (SELECT n, CONVERT(CHAR(n) USING {}) AS text FROM codes) texts
            WHERE CHAR_LENGTH(text) = 1 AND LENGTH(text) = LENGTH(CHAR(n))",
            quote_identifier(name)
        );
        let pair = |[code, text]: [String; 2]| Some((code.parse().ok()?, text.chars().next()?));
        let mut long: foldhash::HashMap<u32, char> = server.select(&sql).await?.into_iter().filter_map(pair).collect();
        let short = Box::new(std::array::from_fn(|byte| long.remove(&(byte as u32))));
        let keeps_ascii = (0..128).all(|byte: u8| short[usize::from(byte)] == Some(byte.into()));
        Ok(Self::Listed { short, long, keeps_ascii })
    }

    /// Returns the string in UTF-8, for which it may use `buffer`. Bytes that should be UTF-8 already are not checked.
    #[inline]
    pub(crate) fn decode<'a>(&self, bytes: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self {
            Self::Utf8 => Some(bytes),
            Self::Listed { keeps_ascii: true, .. } if bytes.is_ascii() => Some(bytes),
            _ => {
                buffer.clear();
                self.convert(bytes, |character| buffer.extend(character.encode_utf8(&mut [0; 4]).as_bytes()))?;
                Some(buffer)
            }
        }
    }

    fn convert(&self, mut bytes: &[u8], mut push: impl FnMut(char)) -> Option<()> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok()?.chars().for_each(push),
            Self::Utf16 { is_little_endian } => {
                let (units, []) = bytes.as_chunks() else { return None };
                let read = if *is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(units.iter().copied().map(read)).try_for_each(|next| next.map(&mut push)).ok()?;
            }
            Self::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                units.iter().try_for_each(|unit| char::from_u32(u32::from_be_bytes(*unit)).map(&mut push))?;
            }
            Self::Listed { short, long, .. } => {
                while let Some(&first) = bytes.first() {
                    let of_len = |len: usize| {
                        let code = bytes.get(..len)?.iter().fold(0, |code, &byte| code << 8 | u32::from(byte));
                        Some((*long.get(&code)?, len))
                    };
                    let longer = if first.is_ascii() { None } else { of_len(2).or_else(|| of_len(3)) };
                    let (character, len) = longer.or_else(|| Some((short[usize::from(first)]?, 1)))?;
                    push(character);
                    bytes = &bytes[len..];
                }
            }
        }
        Some(())
    }
}
