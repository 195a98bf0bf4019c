//! Keeps a job's folder on HDFS from other users.

use std::path::Path;

use object_store::{Error as StoreError, Result as StoreResult};

use super::{Hdfs, name_of};
use crate::modes::{FOLDER_MODE, OF_OTHERS, is_own};

impl Hdfs {
    /// Creates the folder if it is missing, so that those which HDFS makes within it inherit its mode. Returns the
    /// cause if some file belongs to another user, and so stays as it is.
    pub(crate) async fn restrict_to_owner(&self, job_folder: &Path) -> StoreResult<Option<String>> {
        let path = job_folder.to_string_lossy();
        let root = match self.status(&path).await {
            Err(StoreError::NotFound { .. }) => {
                for folder in job_folder.parent().into_iter().chain([job_folder]) {
                    self.call(self.client().await?.mkdirs(&folder.to_string_lossy(), FOLDER_MODE, true)).await?;
                }
                return Ok(None);
            }
            status => status?,
        };
        let (mut pending, others): (Vec<_>, Vec<_>) =
            self.entries(&path).await?.into_iter().partition(|entry| is_own(name_of(entry)));
        let holds_anothers = others.iter().any(|entry| entry.isdir && u32::from(entry.permission) & OF_OTHERS != 0);
        let mut refusal = None;
        if !holds_anothers {
            refusal = self.restrict(&path, root.permission.into()).await?;
        }
        while let Some(entry) = pending.pop() {
            refusal = refusal.or(self.restrict(&entry.path, entry.permission.into()).await?);
            if entry.isdir {
                match self.entries(&entry.path).await {
                    // Another worker has removed it.
                    Err(StoreError::NotFound { .. }) => {}
                    entries => pending.extend(entries?),
                }
            }
        }
        Ok(refusal)
    }

    async fn restrict(&self, path: &str, mode: u32) -> StoreResult<Option<String>> {
        if mode & OF_OTHERS == 0 {
            return Ok(None);
        }
        match self.call(self.client().await?.set_permission(path, mode & !OF_OTHERS)).await {
            Ok(()) | Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) if error.to_string().contains("AccessControlException") => Ok(Some(error.to_string())),
            Err(error) => Err(error),
        }
    }
}
