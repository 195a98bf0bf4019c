//! The Kerberos name of a server.

use std::fmt;

/// The server whose identity a client wants to verify.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub(crate) name: String,
    pub(crate) is_host_based: bool,
}

impl Service {
    /// `service/host`, with the host's canonical name and its realm as `krb5.conf` gives them.
    pub fn on_host(service: &str, host: &str) -> Self {
        Self { name: format!("{service}@{host}"), is_host_based: true }
    }

    /// A principal as Hadoop's settings write it, such as `hbase/_HOST@EXAMPLE.COM`.
    pub fn principal(pattern: &str, host: &str) -> Self {
        // The host may come from a server, so it is escaped: it must not add a component or a realm to the name.
        let host = host.to_ascii_lowercase().replace('\\', r"\\").replace('/', r"\/").replace('@', r"\@");
        Self { name: pattern.replacen("/_HOST", &format!("/{host}"), 1), is_host_based: false }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_host_based { f.write_str(&self.name.replacen('@', "/", 1)) } else { f.write_str(&self.name) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_fills_one_part_of_a_principal() {
        assert_eq!(Service::principal("hbase/_HOST@A.COM", "Node-1.a.com").name, "hbase/node-1.a.com@A.COM");
        assert_eq!(Service::principal("hbase/hadoop.a.com@A.COM", "node-1").name, "hbase/hadoop.a.com@A.COM");
        assert_eq!(Service::principal("hbase/_HOST", "x@b").name, r"hbase/x\@b");
    }
}
