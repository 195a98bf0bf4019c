//! Replaces the addresses of DataNodes in a NameNode's reply with ports of the relay.

use std::sync::Arc;

use anabranch_api::{Error, Result};
use bytes::{Buf, Bytes};
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, encode_key, encode_varint, skip_field},
};

use super::{Relay, malformed};

/// The methods whose replies name no DataNode. A method that this file does not know is refused, since its reply might
/// lead the library around the relay.
const WITHOUT_LOCATIONS: [&str; 12] = [
    "complete",
    "create",
    "delete",
    "fsync",
    "getDataEncryptionKey",
    "getFileInfo",
    "getListing",
    "getServerDefaults",
    "mkdirs",
    "rename2",
    "renewLease",
    "setPermission",
];

// The fields on the way from a reply to a DataNode's address.
const RESULT: u32 = 1;
const BLOCKS: u32 = 2;
const LAST_BLOCK: u32 = 4;
const NODES: u32 = 3;
const ID: u32 = 1;

#[derive(Message)]
struct Address {
    #[prost(string, tag = 1)]
    ip: String,
    #[prost(string, tag = 2)]
    host: String,
    #[prost(uint32, tag = 4)]
    port: u32,
}

#[derive(Message)]
struct Block {
    /// It is empty unless the block is erasure-coded.
    #[prost(bytes, tag = 9)]
    stripes: Vec<u8>,
}

impl Relay {
    /// Takes and returns the body of a reply, with its length in front.
    pub(super) fn redirect(self: &Arc<Self>, method: &str, mut body: Bytes) -> Result<Vec<u8>> {
        if WITHOUT_LOCATIONS.contains(&method) {
            return Ok(body.into());
        }
        prost::decode_length_delimiter(&mut body).map_err(malformed)?;
        let changed = match method {
            "getBlockLocations" => change(body, &[RESULT], |blocks| {
                change(blocks, &[BLOCKS, LAST_BLOCK], |block| self.redirect_block(block, usize::MAX))
            }),
            // The library names a pipeline's later nodes to the first, which connects to them itself.
            "addBlock" => change(body, &[RESULT], |block| {
                let is_pipeline = Block::decode(block.clone()).map_err(malformed)?.stripes.is_empty();
                self.redirect_block(block, if is_pipeline { 1 } else { usize::MAX })
            }),
            // After these calls the library would connect to one of those later nodes, around the relay.
            "updateBlockForPipeline" | "getAdditionalDatanode" => {
                Err(Error::unavailable("a DataNode has failed during the write"))
            }
            _ => Err(Error::internal(format_args!("the relay does not know the call {method:?}"))),
        }?;
        let mut body = Vec::new();
        append_delimited(&mut body, &changed);
        Ok(body)
    }

    /// Redirects the first `count` nodes.
    fn redirect_block(self: &Arc<Self>, block: Bytes, count: usize) -> Result<Vec<u8>> {
        let mut seen = 0;
        change(block, &[NODES], |node| {
            seen += 1;
            if seen > count { Ok(node.into()) } else { change(node, &[ID], |id| self.redirect_node(id)) }
        })
    }

    fn redirect_node(self: &Arc<Self>, id: Bytes) -> Result<Vec<u8>> {
        let Address { ip, host, port } = Address::decode(id.clone()).map_err(malformed)?;
        let host = if self.site.is_on("dfs.client.use.datanode.hostname") { host } else { ip };
        let ours = self.data_node(format!("{host}:{port}"))?;
        let address = Address { ip: ours.ip().to_string(), host: ours.ip().to_string(), port: ours.port().into() };
        // In Protobuf the last occurrence of a field counts, so appending the address replaces it.
        Ok([&id[..], &address.encode_to_vec()].concat())
    }
}

/// A Protobuf message, with `new` applied to each nested one that has one of these `tags`.
fn change(mut message: Bytes, tags: &[u32], mut new: impl FnMut(Bytes) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut changed = Vec::with_capacity(message.len());
    while message.has_remaining() {
        let (tag, wire_type) = decode_key(&mut message).map_err(malformed)?;
        let mut value = message.clone();
        skip_field(wire_type, tag, &mut message, DecodeContext::default()).map_err(malformed)?;
        value.truncate(value.len() - message.len());
        encode_key(tag, wire_type, &mut changed);
        if wire_type == WireType::LengthDelimited && tags.contains(&tag) {
            prost::decode_length_delimiter(&mut value).map_err(malformed)?;
            append_delimited(&mut changed, &new(value)?);
        } else {
            changed.extend(value);
        }
    }
    Ok(changed)
}

fn append_delimited(out: &mut Vec<u8>, message: &[u8]) {
    encode_varint(message.len() as u64, out);
    out.extend(message);
}

#[cfg(test)]
mod tests {
    use anabranch_client_kerberos::Credentials;

    use super::*;
    use crate::hdfs::site::Site;

    fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut field = Vec::new();
        encode_key(tag, WireType::LengthDelimited, &mut field);
        append_delimited(&mut field, content);
        field
    }

    /// Whether each node of a block with three is redirected. `path` leads from the reply to the block.
    fn redirected(method: &str, path: &[u32], stripes: &[u8]) -> Result<Vec<bool>> {
        let relay = Relay::new(&Site::default(), &Credentials::TicketCache { name: None, principal: None })?;
        let node = |port| Address { ip: "127.0.0.1".into(), host: "localhost".into(), port }.encode_to_vec();
        let nodes = [1, 2, 3].map(|port| field(NODES, &field(ID, &node(port))));
        let block = [nodes.concat(), Block { stripes: stripes.into() }.encode_to_vec()].concat();
        let mut body = Vec::new();
        append_delimited(&mut body, &path.iter().rfold(block, |content, &tag| field(tag, &content)));

        let mut reply = Bytes::from(relay.redirect(method, body.into())?);
        assert_eq!(prost::decode_length_delimiter(&mut reply).unwrap(), reply.len());
        let ids = path.iter().chain(&[NODES, ID]).fold(vec![reply], |messages, &tag| {
            let mut nested = Vec::new();
            for message in messages {
                let collect = |content| {
                    nested.push(content);
                    Ok(Vec::new())
                };
                change(message, &[tag], collect).unwrap();
            }
            nested
        });
        Ok(ids.into_iter().map(|id| Address::decode(id).unwrap().port > 3).collect())
    }

    #[tokio::test]
    async fn every_node_that_the_library_would_connect_to_is_redirected() {
        assert_eq!(redirected("getBlockLocations", &[RESULT, BLOCKS], &[]), Ok(vec![true; 3]));
        assert_eq!(redirected("getBlockLocations", &[RESULT, LAST_BLOCK], &[]), Ok(vec![true; 3]));
        assert_eq!(redirected("addBlock", &[RESULT], &[]), Ok(vec![true, false, false]));
        assert_eq!(redirected("addBlock", &[RESULT], &[0, 1, 2]), Ok(vec![true; 3]));
        for other in ["updateBlockForPipeline", "append"] {
            assert!(redirected(other, &[RESULT], &[]).is_err(), "{other}");
        }
    }
}
