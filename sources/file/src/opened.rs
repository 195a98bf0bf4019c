//! Remembers which file each split was last read from. A rotated file keeps its split under another name, and an error
//! has to name the file as it is called now.

use std::sync::Mutex;

use anabranch_api::{Split, SplitMap, lock};
use anabranch_formats::Route;

use crate::{folder_columns::FolderColumns, listing::InputFile, plan::Start};

#[derive(Default)]
pub(crate) struct OpenedFiles(Mutex<SplitMap<Opened>>);

#[derive(Clone)]
pub(crate) struct Opened {
    pub(crate) file: InputFile,
    pub(crate) columns: FolderColumns,
    pub(crate) route: Route,
    /// What its offsets count, such as lines or rows.
    pub(crate) unit: &'static str,
}

impl OpenedFiles {
    pub(crate) fn note(&self, start: &Start<'_>, unit: &'static str) {
        let opened =
            Opened { file: start.file.clone(), columns: start.columns.clone(), route: start.route.clone(), unit };
        lock(&self.0).insert(start.split.clone(), opened);
    }

    pub(crate) fn get(&self, split: &Split) -> Option<Opened> {
        lock(&self.0).get(split).cloned()
    }
}
