//! Azure Blob Storage, on Microsoft's emulator, and what can be shown of Google Cloud Storage without one.

use serde_json::json;

use super::remote::{self, add, job_at, row};
use crate::support::{azure::Container, hudi_rs, process, rows::assert_same, s3::Bucket};

#[test]
#[ignore = "needs Azurite and hudi-rs"]
fn on_azure_a_second_writer_is_kept_out_and_a_file_of_many_parts_reads_back() {
    let container = Container::start();
    let job_in = |root: &str, sink: &str| job_at(root, sink).with_variables(container.variables());
    remote::a_second_writer_is_refused_or_takes_over(&job_in("az://tables/writers", ""));

    let job = job_in("abfss://tables@lake.dfs.core.windows.net/large", "hoodie.bucket.index.num.buckets: 1");
    let rows = remote::a_file_of_many_parts_reads_back(&job);
    // With a hierarchical namespace, the client sees a folder as such an empty blob.
    let markers = ".hoodie/.temp/20200101000000000";
    container.put_empty(&format!("large/lake/t/{markers}"));
    container.put_empty(&format!("large/lake/t/{markers}/MARKERS0"));
    job.run_once().assert_success();
    container.download("large/lake/t", &job.path("copy"));
    assert!(!job.path("copy").join(markers).exists());
    assert_same(hudi_rs::read(&[job.path("copy")]).remove(0).unwrap(), &rows, "hudi-rs");
    process::run(job.command("run", &[]).env("AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc="))
        .assert_error(&["403 Forbidden", "AZURE_STORAGE_ACCOUNT_KEY"]);
}

/// The two speak the same XML, and the S3 server refuses a client without its key.
#[test]
#[ignore = "needs an S3 server"]
fn a_refusal_by_google_cloud_storage_names_its_own_settings() {
    let bucket = Bucket::new();
    let account = json!({
        "gcs_base_url": bucket.endpoint, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": "",
    });
    let variables = vec![("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()), ("GOOGLE_ALLOW_HTTP", "true".into())];
    let job = job_at(&format!("gs://{}", bucket.name), "").with_variables(variables);
    add(&job, 1, &row(1));
    job.run_once().assert_error(&[&format!("gs://{}/state", bucket.name), "GOOGLE_APPLICATION_CREDENTIALS"]);
}
