//! Tells a remote store's lasting refusals from its outages, and words their messages.

use std::fmt;

use anabranch_api::{Error, location::Service};

use crate::causes;

/// The client has no error variant for a refused listing, so the status is found in the error's text.
const REFUSALS: [&str; 5] = ["400 Bad Request", "401 Unauthorized", "403 Forbidden", "404 Not Found", "builder error"];
/// Error codes that come with those statuses but are transient: they only say that a request was slow or old.
const PASSING: [&str; 3] = ["RequestTimeout", "RequestTimeTooSkewed", "ExpiredToken"];

pub(super) fn explain(action: impl fmt::Display, service: Service, error: &(dyn std::error::Error + 'static)) -> Error {
    if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone().context(action);
    }
    let text = error.to_string();
    // Only single elements of a reply are shown, since the rest may echo the request with its session token.
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    // Azure adds lines with the request's id and time.
    let message = element("Message").and_then(|message| message.lines().next());
    let reply = [element("Code"), message].into_iter().flatten().collect::<Vec<_>>().join(": ");
    let is_passing = element("Code").is_some_and(|code| PASSING.contains(&code));
    // The client's own text has timings, which would make each report of one outage look new.
    let root = causes(error).last().map_or(String::new(), ToString::to_string);
    let cause = if reply.is_empty() { root.split('<').next().unwrap_or_default().trim() } else { &reply };
    match REFUSALS.iter().find(|status| text.contains(*status)).filter(|_| !is_passing) {
        Some(status) => Error::failed(format!("{action}: {status}: {cause}")).with_hint(match service {
            Service::Gcs => "check the bucket, and GOOGLE_APPLICATION_CREDENTIALS",
            Service::Azure => "check the container, and AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
            _ => "check the bucket, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT and AWS_ALLOW_HTTP",
        }),
        None => Error::unavailable(format!("{action}: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::ErrorKind;

    use super::*;

    #[test]
    fn a_reply_is_cut_to_its_code_and_message_and_an_old_request_is_retried() {
        let explained = |status, code| {
            let reply = format!("<Error><Code>{code}</Code><Message>No.</Message><Token-0>private</Token-0></Error>");
            explain("cannot read x", Service::S3, &std::io::Error::other(format!("status {status}: {reply}")))
        };
        let refused = explained("403 Forbidden", "SignatureDoesNotMatch");
        assert_eq!(refused.message(), "cannot read x: 403 Forbidden: SignatureDoesNotMatch: No.");
        assert_eq!(*refused.kind(), ErrorKind::Failed);
        assert_eq!(
            explained("400 Bad Request", "ExpiredToken"),
            Error::unavailable("cannot read x: ExpiredToken: No.")
        );
        assert_eq!(*explained("503 Service Unavailable", "SlowDown").kind(), ErrorKind::Unavailable);
    }
}
