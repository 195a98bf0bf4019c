//! Options of Kudu's own replication job that are not parameters here.

use anabranch_api::ForeignOption;

pub(crate) const FOREIGN_OPTIONS: &[ForeignOption] = &[ForeignOption::ignored(
    &["writer.ignoreNotFound", "writer.ignoreDuplicate"],
    "rows are upserted, and a row to delete need not exist",
)];
