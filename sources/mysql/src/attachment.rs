//! What the job needs in the database. It makes nothing there, and holds nothing back.

use std::sync::Arc;

use anabranch_api::{Attachment, Error, ErrorKind, Result, RetainedLog, TableSpec};
use async_trait::async_trait;

use crate::{
    catalog,
    server::Server,
    settings::{Settings, try_dump},
};

#[async_trait]
impl Attachment for Server {
    async fn check(&self, entries: &[Arc<TableSpec>]) -> Result<Vec<Error>> {
        let settings = Settings::load(self).await?;
        let mut findings = settings.findings(self).await?;
        if findings.is_empty() {
            findings.extend(try_dump(self).await?);
        }
        match catalog::all_tables(self, entries).await {
            Ok(tables) => {
                for spec in anabranch_database::with_patterns_resolved(entries, tables) {
                    findings.extend(catalog::open(self, &settings, &spec).await.err());
                }
            }
            Err(error) => findings.push(error),
        }
        match findings.iter().find(|finding| *finding.kind() == ErrorKind::Unavailable) {
            Some(outage) => Err(outage.clone()),
            None => Ok(findings),
        }
    }

    async fn retained_log(&self) -> Result<Option<RetainedLog>> {
        Ok(None)
    }

    async fn detach(&self, _is_dry_run: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
