//! The store behind a location.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::{
    Error, Location, Result,
    location::{Remote, Service},
    lock,
};
use anabranch_client_kerberos::Credentials;
use object_store::{
    Result as StoreResult, RetryConfig, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder, local::LocalFileSystem,
};

use crate::{HdfsLogin, hdfs::Hdfs, store::Store};

/// How long the client retries a request. That is enough for throttling and a dropped connection, and the engine waits
/// out longer outages. It also keeps a process that was paused during a request from repeating it after its lease has
/// expired.
const RETRY_LIMIT: Duration = Duration::from_secs(10);

/// One client for each bucket or nameservice and login, so that its connections and credentials are reused.
static STORES: Mutex<BTreeMap<StoreKey, Store>> = Mutex::new(BTreeMap::new());

/// The last part is true for a client of HDFS whose files are for their owner alone.
type StoreKey = (Remote, Option<Credentials>, bool);

/// Makes no request. Each store takes its settings from its usual variables, and from the files that those name.
pub(super) fn store(location: &Location) -> Result<Store> {
    let Some(remote) = location.remote() else {
        return Ok(Store::Objects(Arc::new(LocalFileSystem::new().with_fsync(true))));
    };
    let is_private = location.is_private() && remote.service == Service::Hdfs;
    let key = (remote.clone(), location.credentials(), is_private);
    let mut stores = lock(&STORES);
    if let Some(store) = stores.get(&key) {
        return Ok(store.clone());
    }
    let store = match remote.service {
        Service::Hdfs => Hdfs::new(&remote.authority, location.credentials().as_ref(), is_private).map(Store::Hdfs),
        _ => bucket(remote).map_err(|cause| Error::failed(cause.to_string())),
    };
    let store = store.map_err(|error| error.context(format_args!("cannot use {location}")))?;
    Ok(stores.entry(key).or_insert(store).clone())
}

fn bucket(remote: &Remote) -> StoreResult<Store> {
    anabranch_client_http::install_tls_provider();
    let retries = RetryConfig { max_retries: 6, retry_timeout: RETRY_LIMIT, ..RetryConfig::default() };
    let name = &remote.authority;
    Ok(Store::Objects(match remote.service {
        Service::Gcs => {
            Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(retries).build()?)
        }
        Service::Azure => {
            Arc::new(MicrosoftAzureBuilder::from_env().with_url(remote.to_string()).with_retry(retries).build()?)
        }
        _ => Arc::new(AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retries).build()?),
    }))
}
