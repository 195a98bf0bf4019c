//! The mechanism OAUTHBEARER, with tokens that the job gets for its client credentials.

mod endpoint;
mod options;
mod tokens;

pub(super) use options::OAuthOptions;
pub(super) use tokens::Tokens;
pub(crate) use tokens::{Holder, LoggedIn};
