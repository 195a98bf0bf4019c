//! Hadoop's settings, from `core-site.xml` and `hdfs-site.xml`.

use std::{
    collections::BTreeMap,
    env, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anabranch_api::{Error, Result};
use anabranch_client_kerberos::Protection;

const DEFAULT_CALL_LIMIT: Duration = Duration::from_secs(30);
const DEFAULT_UMASK: u32 = 0o022;

#[derive(Debug, Clone, Default)]
pub(super) struct Site {
    folder: Option<PathBuf>,
    settings: BTreeMap<String, String>,
}

impl Site {
    pub(super) fn load() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = variable("HADOOP_CONF_DIR").or_else(|| Some(variable("HADOOP_HOME")?.join("etc/hadoop")));
        folder.map_or(Ok(Self::default()), |folder| Self::read(&folder))
    }

    fn read(folder: &Path) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for path in ["core-site.xml", "hdfs-site.xml"].map(|name| folder.join(name)) {
            match anabranch_client_hadoop_xml::read(&path) {
                Ok(properties) => settings.extend(properties),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound && folder.is_dir() => {}
                Err(cause) => return Err(Error::io(format_args!("cannot read {}", path.display()), &cause)),
            }
        }
        Ok(Self { folder: Some(folder.to_owned()), settings })
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    pub(super) fn all(&self) -> BTreeMap<String, String> {
        self.settings.clone()
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    fn problem(&self, message: &str) -> Error {
        match &self.folder {
            Some(folder) => Error::failed(format!("{message} in {}", folder.display())),
            None => Error::failed(format!("{message}, since HADOOP_CONF_DIR is not set")),
        }
    }

    fn parsed<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let values = self.list(key).map(parse).collect::<Option<_>>();
        values.ok_or_else(|| self.problem(&format!("`{key}` is not {expected}")))
    }

    /// What `hdfs:///` stands for.
    pub(super) fn default_authority(&self) -> Result<String> {
        let authority = self.get("fs.defaultFS").and_then(|url| url.strip_prefix("hdfs://")?.split('/').next());
        authority.map(str::to_owned).ok_or_else(|| self.problem("there is no `fs.defaultFS` with `hdfs://`"))
    }

    /// Returns the NameNodes of a nameservice or an address, each as `host:port`.
    pub(super) fn name_nodes(&self, authority: &str) -> Result<Vec<String>> {
        if authority.contains(':') {
            return Ok(vec![authority.to_owned()]);
        }
        let ids = self.list(&format!("dfs.ha.namenodes.{authority}")).map(|id| format!(".{id}")).chain([String::new()]);
        let found = ids.filter_map(|id| self.get(&format!("dfs.namenode.rpc-address.{authority}{id}")));
        match found.map(str::to_owned).collect::<Vec<_>>() {
            none if none.is_empty() => Err(self.problem(&format!("there is no nameservice `{authority}`")).with_hint(
                "point HADOOP_CONF_DIR at the cluster's settings, or name a NameNode as `hdfs://host:8020`",
            )),
            addresses => Ok(addresses),
        }
    }

    pub(super) fn asks_for_kerberos(&self) -> bool {
        self.get("hadoop.security.authentication").is_some_and(|mode| !mode.eq_ignore_ascii_case("simple"))
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Returns the protections that a setting lists, the strongest first.
    fn protections(&self, key: &str) -> Result<Vec<Protection>> {
        let named: Vec<Protection> = self.parsed(key, "a list of protections", |name| name.parse().ok())?;
        Ok(Protection::ANY.into_iter().filter(|protection| named.contains(protection)).collect())
    }

    /// Returns the protections that a NameNode may choose from.
    pub(super) fn rpc_protections(&self) -> Result<Vec<Protection>> {
        let named = self.protections("hadoop.rpc.protection")?;
        Ok(if named.is_empty() { Protection::ANY.into() } else { named })
    }

    /// The least that is asked of a DataNode.
    pub(super) fn transfer_protection(&self) -> Result<Option<Protection>> {
        let least = self.protections("dfs.data.transfer.protection")?.pop();
        Ok(if self.is_on("dfs.encrypt.data.transfer") { Some(Protection::Privacy) } else { least })
    }

    pub(super) fn umask(&self) -> Result<u32> {
        let umask = self.parsed("fs.permissions.umask-mode", "octal", |text| u32::from_str_radix(text, 8).ok())?;
        Ok(umask.first().copied().unwrap_or(DEFAULT_UMASK))
    }

    /// Hadoop's 0 means no limit, which would let a NameNode that hangs stop the job for good.
    pub(super) fn call_limit(&self) -> Result<Duration> {
        let millis = self.parsed("ipc.client.rpc-timeout.ms", "a number", |text| text.parse::<u32>().ok())?;
        let limit = millis.first().filter(|&&millis| millis > 0).map(|&millis| Duration::from_millis(millis.into()));
        Ok(limit.unwrap_or(DEFAULT_CALL_LIMIT))
    }
}
