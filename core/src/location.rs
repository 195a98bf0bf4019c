//! A checked place for files.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use crate::FilePath;

/// An absolute path without `.` or `..`, on the local disk or in an S3 bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    bucket: Option<String>,
    path: PathBuf,
}

impl Location {
    /// A place to write to. It must be local, since a lease is a file lock.
    ///
    /// Does no I/O. The error is a sentence for a config diagnostic.
    pub fn parse(path: &FilePath) -> Result<Self, String> {
        let text = path.0.to_str().ok_or("the path is not valid UTF-8")?;
        match text.split_once("://") {
            Some(("file", rest)) => Self::new(None, rest),
            Some((scheme, _)) if !scheme.contains('/') => {
                Err(format!("`{scheme}://` is not supported; use a local or mounted path"))
            }
            _ => Self::new(None, text),
        }
    }

    /// As [`Self::parse`], for a place that is only read.
    pub fn parse_readable(path: &FilePath) -> Result<Self, String> {
        let Some(("s3" | "s3a", rest)) = path.0.to_str().and_then(|text| text.split_once("://")) else {
            return Self::parse(path);
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err("a bucket's name has only letters, digits, `-`, `.` and `_`".into());
        }
        Self::new(Some(bucket.to_owned()), &format!("/{key}"))
    }

    fn new(bucket: Option<String>, text: &str) -> Result<Self, String> {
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
        Ok(Self { bucket, path: clean })
    }

    pub(crate) fn bucket(&self) -> Option<&str> {
        self.bucket.as_deref()
    }

    /// On the disk, or within the bucket.
    pub fn local_path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds this place, and its name there.
    pub fn split(&self) -> Option<(Self, &str)> {
        Some((Self { path: self.path.parent()?.to_owned(), ..self.clone() }, self.path.file_name()?.to_str()?))
    }

    /// The child named by a user's text, which can only ever be one level down.
    pub fn child(&self, name: &str) -> Self {
        Self { path: self.path.join(object_store::path::PathPart::from(name).as_ref()), ..self.clone() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.iter().try_for_each(|bucket| write!(f, "s3://{bucket}"))?;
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
    fn a_child_cannot_leave_its_parent() {
        let root = Location::parse(&FilePath("/a".into())).unwrap();
        assert_eq!(root.child("../x").to_string(), "/a/..%2Fx");
        assert_eq!(root.child("..").to_string(), "/a/%2E%2E");
    }
}
