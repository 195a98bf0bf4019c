//! The envelope of a call, and the negotiation of a connection.

use anabranch_client_common::messages;
use bytes::Bytes;

use super::{Empty, SignedToken};

messages! {
    RequestHeader {
        "3" call_id: i32 = (int32, required),
        "6" method: Option<RemoteMethod> = (message, optional),
        "10" timeout_millis: Option<u32> = (uint32, optional),
        "11" required_features: Vec<u32> = (uint32, repeated, packed = "false"),
        "15" request_id: Option<RequestId> = (message, optional),
    }
    RemoteMethod {
        "1" service: String = (string, required),
        "2" name: String = (string, required),
    }
    RequestId {
        "1" client_id: String = (string, required),
        "2" sequence: i64 = (int64, required),
        "3" first_incomplete: i64 = (int64, required),
        "4" attempt: i64 = (int64, required),
    }
    ResponseHeader {
        "1" call_id: i32 = (int32, required),
        "2" is_error: Option<bool> = (bool, optional),
        "3" sidecar_offsets: Vec<u32> = (uint32, repeated, packed = "false"),
    }
    ErrorStatus {
        "1" message: String = (string, required),
        "2" code: Option<i32> = (int32, optional),
        "3" unsupported_features: Vec<u32> = (uint32, repeated, packed = "false"),
    }
    Negotiate {
        "1" features: Vec<i32> = (int32, repeated, packed = "false"),
        "2" step: i32 = (int32, required),
        "3" token: Option<Bytes> = (bytes = "bytes", optional),
        "4" mechanisms: Vec<SaslMechanism> = (message, repeated),
        "5" tls_handshake: Option<Bytes> = (bytes = "bytes", optional),
        "6" channel_binding: Option<Bytes> = (bytes = "bytes", optional),
        "7" authentication_types: Vec<AuthenticationType> = (message, repeated),
        "8" signed_token: Option<SignedToken> = (message, optional),
        "9" nonce: Option<Bytes> = (bytes = "bytes", optional),
    }
    SaslMechanism {
        "2" name: String = (string, required),
    }
    AuthenticationType {
        "1" sasl: Option<Empty> = (message, optional),
        "2" token: Option<Empty> = (message, optional),
    }
    ConnectionContext {
        "2" user: Option<UserInformation> = (message, optional),
        "3" nonce: Option<Bytes> = (bytes = "bytes", optional),
    }
    UserInformation {
        "2" real_user: String = (string, required),
    }
}
