//! The client's side of SASL GSSAPI (RFC 4752).

use std::{fmt, str::FromStr, sync::Mutex};

use anabranch_client_common::lock;

use crate::{Error, Result, system::Context};

/// The largest wrapped message that the protocol lets us ask for.
const MAX_WRAPPED_BYTES: u32 = (1 << 24) - 1;

/// How messages are protected after the exchange (SASL's quality of protection), weakest first. The names are Hadoop's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protection {
    /// Nothing: messages are not wrapped.
    Authentication = 1,
    Integrity = 2,
    Privacy = 4,
}

impl Protection {
    /// Accepts every protection, and prefers the strongest that the server offers.
    pub const ANY: [Self; 3] = [Self::Privacy, Self::Integrity, Self::Authentication];
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Authentication => "authentication",
            Self::Integrity => "integrity",
            Self::Privacy => "privacy",
        })
    }
}

impl FromStr for Protection {
    type Err = String;

    /// Also takes SASL's own names.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "authentication" | "auth" => Ok(Self::Authentication),
            "integrity" | "auth-int" => Ok(Self::Integrity),
            "privacy" | "auth-conf" => Ok(Self::Privacy),
            _ => Err(format!("{text:?} is not `authentication`, `integrity` or `privacy`")),
        }
    }
}

/// An exchange under way. None of its steps calls the KDC.
pub struct Handshake {
    context: Context,
    accepted: Vec<Protection>,
    /// The agreed protection, and the size of the largest wrapped message that the server accepts.
    agreed: Option<(Protection, u32)>,
}

impl Handshake {
    pub(crate) fn new(context: Context, accepted: &[Protection]) -> Self {
        Self { context, accepted: accepted.to_vec(), agreed: None }
    }

    /// The answer to the server's challenge. It must be sent even if it is empty.
    pub fn step(&mut self, challenge: &[u8]) -> Result<Vec<u8>> {
        if self.is_complete() {
            return Err(Error::fatal("the server sent a challenge after the end of the Kerberos exchange"));
        }
        if !self.context.is_established() {
            return self
                .context
                .step(challenge)
                .map_err(|error| error.context("the server did not prove its identity"));
        }
        let (protection, limit) = choose(&self.context.unseal(challenge)?.0, &self.accepted)?;
        let our_limit = if protection == Protection::Authentication { 0 } else { MAX_WRAPPED_BYTES };
        let answer = self.context.seal(&((protection as u32) << 24 | our_limit).to_be_bytes(), false)?;
        self.agreed = Some((protection, limit));
        Ok(answer)
    }

    /// Whether the last step's answer is the last to send.
    pub fn is_complete(&self) -> bool {
        self.agreed.is_some()
    }

    /// Fails if the exchange is not complete, as when a server reports success before it has proved who it is.
    pub fn finish(self) -> Result<Session> {
        let (protection, limit) =
            self.agreed.ok_or_else(|| Error::fatal("the server cut the Kerberos exchange short"))?;
        let max_message_bytes = match protection {
            Protection::Authentication => usize::MAX,
            _ => self.context.largest_message(limit, protection == Protection::Privacy)?,
        };
        if max_message_bytes == 0 {
            return Err(Error::fatal(format!("the server takes wrapped messages of only {limit} bytes")));
        }
        Ok(Session { context: Mutex::new(self.context), protection, max_message_bytes })
    }
}

/// The offer is a byte with a bit for each protection, then three with the server's limit.
fn choose(offer: &[u8], accepted: &[Protection]) -> Result<(Protection, u32)> {
    let &[bits, high, middle, low] = offer else {
        return Err(Error::fatal(format!("the server's offer of protection has {} bytes in place of 4", offer.len())));
    };
    let is_offered = |protection: &Protection| bits & *protection as u8 != 0;
    let Some(protection) = accepted.iter().copied().find(is_offered) else {
        let names = |list: Vec<Protection>| list.iter().map(|one| format!("`{one}`")).collect::<Vec<_>>().join(" or ");
        let offered = names(Protection::ANY.into_iter().filter(is_offered).collect());
        let accepted = accepted.to_vec();
        return Err(Error::fatal(format!(
            "the server offers the protection {offered}, but the settings ask for {}",
            names(accepted)
        )));
    };
    Ok((protection, u32::from_be_bytes([0, high, middle, low])))
}

/// An authenticated connection's keys. Messages must be sent in the order of wrapping, and unwrapped in the order of
/// arrival.
pub struct Session {
    context: Mutex<Context>,
    protection: Protection,
    max_message_bytes: usize,
}

impl Session {
    /// Whether every message has to be wrapped.
    pub fn wraps(&self) -> bool {
        self.protection != Protection::Authentication
    }

    /// The size of the largest message that, once wrapped, is within the server's limit. It is never 0.
    pub fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    /// Signs the message, and encrypts it under [`Protection::Privacy`]. The protocol adds the length.
    pub fn wrap(&self, message: &[u8]) -> Result<Vec<u8>> {
        lock(&self.context).seal(message, self.protection == Protection::Privacy)
    }

    /// Refuses a message that was changed, repeated, or left unencrypted under [`Protection::Privacy`].
    pub fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>> {
        match lock(&self.context).unseal(wrapped)? {
            (_, false) if self.protection == Protection::Privacy => {
                Err(Error::fatal("the server agreed to `privacy`, but sent a message that is not encrypted"))
            }
            (message, _) => Ok(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Protection::*, *};

    #[test]
    fn the_first_accepted_protection_on_offer_is_chosen() {
        assert_eq!(choose(&[7, 1, 0, 0], &Protection::ANY), Ok((Privacy, 65536)));
        assert_eq!(choose(&[3, 0, 0, 9], &Protection::ANY), Ok((Integrity, 9)));
        assert_eq!(choose(&[7, 0, 0, 0], &[Authentication, Privacy]), Ok((Authentication, 0)));
    }

    #[test]
    fn a_weaker_or_malformed_offer_is_refused() {
        assert_eq!(
            choose(&[3, 1, 0, 0], &[Privacy]).unwrap_err().to_string(),
            "the server offers the protection `integrity` or `authentication`, but the settings ask for `privacy`"
        );
        assert!(choose(&[7, 1, 0], &Protection::ANY).is_err());
    }
}
