//! The mechanism OAUTHBEARER, with tokens that the job gets for its client credentials.

mod endpoint;
mod options;
mod tokens;

pub(crate) use options::OAuthOptions;
pub(crate) use tokens::{Holder, Tokens};
