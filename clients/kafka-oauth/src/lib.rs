//! Hands an OAuth token to a Kafka client.
//!
//! The token callback of the `rdkafka` crate cannot carry SASL extensions, which Confluent Cloud requires. It also runs
//! only while a client is polled, and never for an admin client. So this crate makes librdkafka's own call.

use std::{ffi::CString, ptr};

use rdkafka::{ClientContext, bindings, client::Client, error::RDKafkaErrorCode, types::RDKafkaRespErr};

/// The client uses the token for each later login. Any thread may call this. `expires_ms` counts from 1970.
#[allow(unsafe_code, reason = "`rdkafka` has no safe form of this call")]
pub fn set_token<C: ClientContext>(
    client: &Client<C>,
    token: &str,
    expires_ms: i64,
    extensions: &[(String, String)],
) -> Result<(), RDKafkaErrorCode> {
    let for_c = |text: &str| CString::new(text).map_err(|_| RDKafkaErrorCode::InvalidArgument);
    let token = for_c(token)?;
    let names_and_values = extensions.iter().flat_map(|(name, value)| [for_c(name), for_c(value)]);
    let names_and_values = names_and_values.collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(names_and_values.iter().map(|text| text.as_ptr()));
    // Only librdkafka's debug log shows it. The broker takes the principal from the token.
    let principal = c"anabranch";
    // SAFETY: The client is borrowed, and so alive. Each text ends with a zero and outlives the call, which copies it.
    // The reason for a failure may quote the token, so its buffer has the size 0, and nothing is written to it.
    let outcome = unsafe {
        bindings::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            token.as_ptr(),
            expires_ms,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            ptr::null_mut(),
            0,
        )
    };
    match outcome {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        failure => Err(failure.into()),
    }
}
