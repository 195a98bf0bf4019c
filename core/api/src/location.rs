//! A checked place for files.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{FilePath, fence::Fences};

/// The characters that object stores advise against in a name, and the separator.
const UNSAFE_IN_A_NAME: &AsciiSet = &CONTROLS
    .add(b'/')
    .add(b'\\')
    .add(b'{')
    .add(b'^')
    .add(b'}')
    .add(b'%')
    .add(b'`')
    .add(b']')
    .add(b'"')
    .add(b'>')
    .add(b'[')
    .add(b'~')
    .add(b'<')
    .add(b'#')
    .add(b'|')
    .add(b'*')
    .add(b'?');

/// An absolute path without `.` or `..`, on the local disk, on HDFS or in an object store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    remote: Option<Remote>,
    path: PathBuf,
    login: Option<Arc<Login>>,
    /// The job's folder under `state`, if this lies within it.
    private_root: Option<PathBuf>,
    fences: Arc<Fences>,
}

/// Who to be on HDFS.
#[derive(Debug, PartialEq, Eq)]
pub struct Login {
    pub keytab: Option<PathBuf>,
    pub principal: Option<String>,
}

/// A bucket, a container or a nameservice.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub service: Service,
    scheme: &'static str,
    /// Empty for Hadoop's default file system.
    pub authority: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    S3,
    Gcs,
    Azure,
    Hdfs,
}

impl Remote {
    fn parse(scheme: &str, authority: &str) -> Result<Self, String> {
        let (service, scheme) = match scheme {
            "s3" | "s3a" => (Service::S3, "s3"),
            "gs" => (Service::Gcs, "gs"),
            "abfss" => (Service::Azure, "abfss"),
            "abfs" => (Service::Azure, "abfs"),
            "az" => (Service::Azure, "az"),
            "hdfs" => (Service::Hdfs, "hdfs"),
            _ => {
                let known = "`hdfs://`, `s3://`, `gs://`, `abfss://`, or a local or mounted path";
                return Err(format!("`{scheme}://` is not supported; use {known}"));
            }
        };
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let (is_valid, rule) = match service {
            Service::Hdfs => {
                let is_address = |(host, port): (&str, &str)| is_name(host) && port.parse::<u16>().is_ok();
                let is_valid = authority.is_empty() || authority.split_once(':').map_or(is_name(authority), is_address);
                (is_valid, "expected `hdfs://nameservice/path`, `hdfs://host:port/path` or `hdfs:///path`")
            }
            Service::Azure => (
                authority.splitn(2, '@').all(is_name),
                "expected `abfss://container@account.dfs.core.windows.net/path`",
            ),
            _ => (is_name(authority), "a bucket's name has only letters, digits, `-`, `.` and `_`"),
        };
        if is_valid { Ok(Self { service, scheme, authority: authority.to_owned() }) } else { Err(rule.into()) }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}

impl Location {
    /// Does no I/O. The error is a sentence for a config diagnostic.
    pub fn parse(path: &FilePath) -> Result<Self, String> {
        let text = path.0.to_str().ok_or("the path is not valid UTF-8")?;
        match text.split_once("://") {
            Some(("file", rest)) => Self::new(None, rest),
            Some((scheme, rest)) if !scheme.contains('/') => {
                let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
                Self::new(Some(Remote::parse(scheme, authority)?), &format!("/{key}"))
            }
            _ => Self::new(None, text),
        }
    }

    fn new(remote: Option<Remote>, text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err("a path cannot be empty or hold control characters".into());
        }
        let absolute = std::path::absolute(text).map_err(|cause| format!("cannot resolve the path: {cause}"))?;
        let mut clean = PathBuf::new();
        for component in absolute.components() {
            match component {
                Component::ParentDir => drop(clean.pop()),
                other => clean.push(other),
            }
        }
        Ok(Self { remote, path: clean, login: None, private_root: None, fences: Fences::new() })
    }

    pub fn accessed_as(self, login: Option<Login>) -> Self {
        Self { login: login.map(Arc::new), ..self }
    }

    /// Marks a job's folder under `state`. All that is written within it is for its owner alone.
    pub fn private(self) -> Self {
        Self { private_root: self.private_root.or_else(|| Some(self.path.clone())), ..self }
    }

    pub fn is_private(&self) -> bool {
        self.private_root.is_some()
    }

    pub fn private_root(&self) -> Option<Self> {
        Some(Self { path: self.private_root.clone()?, ..self.clone() })
    }

    pub fn login(&self) -> Option<&Login> {
        self.login.as_deref()
    }

    pub fn of_bucket(bucket: &str) -> Self {
        let remote = Remote { service: Service::S3, scheme: "s3", authority: bucket.into() };
        Self { remote: Some(remote), path: "/".into(), login: None, private_root: None, fences: Fences::new() }
    }

    pub fn remote(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    /// `None` in a remote store.
    pub fn on_disk(&self) -> Option<&Path> {
        self.remote.is_none().then_some(&self.path)
    }

    /// The absolute path on the disk, or within the remote store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The leases that are held on this place, and on the other places that stem from the same parsed path.
    pub fn fences(&self) -> &Fences {
        &self.fences
    }

    /// Whether a lease that can expire guards this place.
    pub fn is_fenced(&self) -> bool {
        !self.fences.over(&self.path).is_empty()
    }

    /// Fails if a lease that guards this place may have expired. Makes no request.
    pub fn check_fences(&self) -> crate::Result<()> {
        self.fences.over(&self.path).iter().try_for_each(|fence| fence.check())
    }

    /// The folder that holds this place, and its name there.
    pub fn split(&self) -> Option<(Self, &str)> {
        Some((Self { path: self.path.parent()?.to_owned(), ..self.clone() }, self.path.file_name()?.to_str()?))
    }

    /// The child named by a user's text, which can only ever be one level down.
    pub fn child(&self, name: &str) -> Self {
        let name = match name {
            "." | ".." => name.replace('.', "%2E"),
            _ => utf8_percent_encode(name, UNSAFE_IN_A_NAME).to_string(),
        };
        Self { path: self.path.join(name), ..self.clone() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remote.iter().try_for_each(|remote| remote.fmt(f))?;
        self.path.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        Location::parse(&FilePath(text.into())).map(|location| location.to_string())
    }

    #[test]
    fn spellings_of_one_path_are_equal() {
        for text in ["/a/b", "/a/./b/", "/a/c/../b", "file:///a/b"] {
            assert_eq!(parse(text).unwrap(), "/a/b");
        }
        assert!(parse("ftp://host/a").unwrap_err().contains("`ftp://` is not supported"));
    }

    #[test]
    fn each_store_has_its_own_kind_of_address() {
        for text in ["hdfs://ns/a", "hdfs://nn:8020/a", "hdfs:///a", "gs://b/a", "abfss://c@x.dfs.core.windows.net/a"] {
            assert_eq!(parse(text).unwrap(), text);
        }
        for text in ["hdfs://nn:http/a", "hdfs://me@nn/a", "gs:///a", "az:///a", "abfss://c:key@x/a", "s3://a@b/c"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_child_cannot_leave_its_parent() {
        let root = Location::parse(&FilePath("/a".into())).unwrap();
        assert_eq!(root.child("../x").to_string(), "/a/..%2Fx");
        assert_eq!(root.child("..").to_string(), "/a/%2E%2E");
    }
}
