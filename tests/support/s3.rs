//! A bucket on the shared S3 server, filled through Arrow's own client.

use std::process::Command;

use super::{process, python, servers};

const PUT: &str = "import os, sys, pyarrow.fs
s3 = pyarrow.fs.S3FileSystem(endpoint_override=os.environ['AWS_ENDPOINT'], region='us-east-1', allow_bucket_creation=True,
                             access_key=os.environ['AWS_ACCESS_KEY_ID'], secret_key=os.environ['AWS_SECRET_ACCESS_KEY'])
s3.create_dir(sys.argv[1].split('/')[0])
with s3.open_output_stream(sys.argv[1]) as out:
    out.write(sys.argv[2].encode())";

pub(crate) struct Bucket {
    pub(crate) name: String,
    endpoint: String,
}

impl Bucket {
    pub(crate) fn new() -> Self {
        Self {
            name: format!("bucket-{}", fastrand::u64(..)),
            endpoint: format!("http://{}", servers::address("minio")),
        }
    }

    /// Gives a command static credentials, so that it never asks a cloud's metadata service for any.
    pub(crate) fn authorize<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env_remove("AWS_SESSION_TOKEN").env_remove("AWS_ENDPOINT_URL").env_remove("AWS_ENDPOINT_URL_S3").envs([
            ("AWS_ENDPOINT", &*self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "testkey"),
            ("AWS_SECRET_ACCESS_KEY", "testsecret"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
    }

    /// A key that ends with `.gz` gets compressed content.
    pub(crate) fn put(&self, key: &str, content: &str) {
        let mut command = Command::new(python::tool("python"));
        process::run(self.authorize(command.args(["-c", PUT, &format!("{}/{key}", self.name), content])))
            .assert_success();
    }
}
