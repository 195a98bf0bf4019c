//! A bucket on the shared S3 server, through Arrow's own client.

use std::{path::Path, process::Command};

use super::{process, python, servers};

const CONNECT: &str = "import os, sys, pyarrow.fs
s3 = pyarrow.fs.S3FileSystem(endpoint_override=os.environ['AWS_ENDPOINT'], region='us-east-1', allow_bucket_creation=True,
                             access_key=os.environ['AWS_ACCESS_KEY_ID'], secret_key=os.environ['AWS_SECRET_ACCESS_KEY'])
path = sys.argv[1]
";
const PUT: &str = "with s3.open_output_stream(path) as out:
    out.write(sys.argv[2].encode())";
const DOWNLOAD: &str = "for found in s3.get_file_info(pyarrow.fs.FileSelector(path, recursive=True)):
    if found.is_file:
        copy = sys.argv[2] + found.path.removeprefix(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        open(copy, 'wb').write(s3.open_input_file(found.path).read())";

pub(crate) struct Bucket {
    pub(crate) name: String,
    pub(crate) endpoint: String,
}

impl Bucket {
    pub(crate) fn new() -> Self {
        let name = format!("bucket-{}", fastrand::u64(..));
        let endpoint = format!("http://{}", servers::address("minio"));
        let bucket = Self { name, endpoint };
        bucket.python("s3.create_dir(path)", "", "");
        bucket
    }

    /// Static credentials, so that a client never asks a cloud's metadata service for any.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("AWS_ENDPOINT", &*self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "testkey"),
            ("AWS_SECRET_ACCESS_KEY", "testsecret"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.map(|(name, value)| (name, value.to_owned())).into()
    }

    /// A key that ends with `.gz` gets compressed content.
    pub(crate) fn put(&self, key: &str, content: &str) {
        self.python(PUT, key, content);
    }

    /// Writes the empty object `folder/`, as Hadoop and the consoles do.
    pub(crate) fn create_folder(&self, folder: &str) {
        self.python("s3.create_dir(path)", folder, "");
    }

    pub(crate) fn download(&self, folder: &str, copy: &Path) {
        self.python(DOWNLOAD, folder, copy.to_str().expect("a path in UTF-8"));
    }

    fn python(&self, code: &str, key: &str, argument: &str) {
        let mut command = Command::new(python::tool("python"));
        let path = format!("{}/{key}", self.name);
        command.args(["-c", &format!("{CONNECT}{code}"), path.trim_end_matches('/'), argument]);
        process::run(command.envs(self.variables())).assert_success();
    }
}
