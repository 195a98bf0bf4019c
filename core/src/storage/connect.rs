//! The store behind a location.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use object_store::{ObjectStore, RetryConfig, aws::AmazonS3Builder, local::LocalFileSystem};

use crate::{Error, Location, Result};

/// One client for each bucket, so that its connections and credentials are reused.
static BUCKETS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());

/// Does no I/O. S3 takes its endpoint, region and credentials from the usual `AWS_*` variables.
pub(super) fn store(location: &Location) -> Result<Arc<dyn ObjectStore>> {
    let Some(bucket) = location.bucket() else { return Ok(Arc::new(LocalFileSystem::new().with_fsync(true))) };
    let mut buckets = BUCKETS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = buckets.get(bucket) {
        return Ok(store.clone());
    }
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "the successor, aws-lc, adds minutes to every build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Enough for a dropped connection. Outages are the engine's to wait out.
    let retries = RetryConfig { max_retries: 3, ..RetryConfig::default() };
    let store = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries).build();
    let store = store.map_err(|cause| Error::failed(format!("cannot use {location}: {cause}")))?;
    Ok(buckets.entry(bucket.to_owned()).or_insert(Arc::new(store)).clone())
}
