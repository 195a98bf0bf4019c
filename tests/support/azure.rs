//! The container `tables` on an Azure emulator of its own, through Arrow's client.

use std::{path::Path, process::Command};

use super::{process, python, servers::Private};

const KEY: &str = "dGVzdGtleQ==";
const CONNECT: &str = "import os, sys, pyarrow.fs
key, address, path, copy = sys.argv[1:]
azure = pyarrow.fs.AzureFileSystem('lake', account_key=key, blob_storage_authority=address, blob_storage_scheme='http',
                                   dfs_storage_authority=address, dfs_storage_scheme='http')
";
const DOWNLOAD: &str = "for found in azure.get_file_info(pyarrow.fs.FileSelector(path, recursive=True)):
    if found.is_file:
        target = copy + found.path.removeprefix(path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        open(target, 'wb').write(azure.open_input_file(found.path).read())";

pub(crate) struct Container(Private);

impl Container {
    pub(crate) fn start() -> Self {
        let container = Self(Private::start("azurite", &[], &[]));
        container.python("azure.create_dir(path)", "tables", Path::new(""));
        container
    }

    /// An endpoint and a key, so that a client asks neither Azure nor a metadata service.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AZURE_STORAGE_ENDPOINT", format!("http://{}/lake", self.0.address)),
            ("AZURE_ALLOW_HTTP", "true".into()),
            ("AZURE_STORAGE_ACCOUNT_NAME", "lake".into()),
            ("AZURE_STORAGE_ACCOUNT_KEY", KEY.into()),
        ]
    }

    pub(crate) fn put_empty(&self, path: &str) {
        self.python("azure.open_output_stream(path).close()", &format!("tables/{path}"), Path::new(""));
    }

    pub(crate) fn download(&self, folder: &str, copy: &Path) {
        self.python(DOWNLOAD, &format!("tables/{folder}"), copy);
    }

    fn python(&self, code: &str, path: &str, copy: &Path) {
        let mut command = Command::new(python::tool("python"));
        process::run(command.args(["-c", &format!("{CONNECT}{code}"), KEY, &self.0.address, path]).arg(copy))
            .assert_success();
    }
}
