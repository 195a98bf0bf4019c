//! A checked place for files.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use crate::FilePath;

/// An absolute local path, without `.` or `..`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location(PathBuf);

impl Location {
    /// Does no I/O. The error is a sentence for a config diagnostic.
    pub fn parse(path: &FilePath) -> Result<Self, String> {
        let text = path.0.to_str().ok_or("the path is not valid UTF-8")?;
        let local = match text.split_once("://") {
            Some(("file", rest)) => rest,
            Some((scheme, _)) if !scheme.contains('/') => {
                return Err(format!("`{scheme}://` is not supported; use a local or mounted path"));
            }
            _ => text,
        };
        if local.is_empty() || local.contains(char::is_control) {
            return Err("a path cannot be empty or hold control characters".into());
        }
        let absolute = std::path::absolute(local).map_err(|cause| format!("cannot resolve the path: {cause}"))?;
        let mut clean = PathBuf::new();
        for component in absolute.components() {
            match component {
                Component::ParentDir => drop(clean.pop()),
                other => clean.push(other),
            }
        }
        Ok(Self(clean))
    }

    pub fn local_path(&self) -> &Path {
        &self.0
    }

    /// The folder that holds this place, and its name there.
    pub fn split(&self) -> Option<(Self, &str)> {
        Some((Self(self.0.parent()?.to_owned()), self.0.file_name()?.to_str()?))
    }

    /// The child named by a user's text, which can only ever be one level down.
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(object_store::path::PathPart::from(name).as_ref()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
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
