//! Key stores and trust stores, made by the JDK's keytool.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::support::process;

/// | File | Holds |
/// |---|---|
/// | `trust.{jks,p12,pem}` | The root authority |
/// | `broker.p12`, `elsewhere.p12` | Keys for 127.0.0.1 and for `elsewhere.invalid` |
/// | `client.{jks,p12,pem}`, `client-rc2.p12` | A key whose certificate is from an intermediate authority |
/// | `client.key`, `client.crt` | The same apart, and without a password |
/// | `stranger.p12` | A key that signs its own certificate |
pub(crate) struct Stores(TempDir);

impl Stores {
    pub(crate) const PASSWORD: &str = "store-sesame";
    /// Of the keys in `client.jks` and `client.pem`.
    pub(crate) const KEY_PASSWORD: &str = "key-sesame";

    pub(crate) fn create() -> Self {
        let stores = Self(TempDir::with_prefix("anabranch-stores-").expect("a temporary folder"));
        let password = Self::PASSWORD;
        let key_password = Self::KEY_PASSWORD;
        let keytool = |arguments: String| {
            // Two days back, in case the clock is stepped.
            let validity = if arguments.starts_with("-genkeypair") { "-startdate -2d -validity 30" } else { "" };
            let java = "-J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1";
            stores.run(&format!("keytool {java} {arguments} {validity} -noprompt -storepass {password}"));
        };
        for (store, name, options) in [
            ("all", "root", "EC -ext bc:c"),
            ("all", "intermediate", "EC -signer root -ext bc:c"),
            ("all", "broker", "EC -signer root -ext san=ip:127.0.0.1"),
            ("all", "elsewhere", "EC -signer root -ext san=dns:elsewhere.invalid"),
            ("all", "client", "RSA -keysize 2048 -signer intermediate"),
            ("stranger", "stranger", "EC"),
        ] {
            keytool(format!("-genkeypair -keystore {store}.p12 -alias {name} -dname CN={name} -keyalg {options}"));
        }
        for (name, destination) in [
            ("broker", "broker.p12"),
            ("elsewhere", "elsewhere.p12"),
            ("client", "client.p12"),
            ("client", "client-rc2.p12 -J-Dkeystore.pkcs12.legacy"),
            ("client", &format!("client.jks -deststoretype JKS -destkeypass {key_password}")),
        ] {
            let source = format!("-srckeystore all.p12 -srcstorepass {password} -srcalias {name}");
            keytool(format!("-importkeystore {source} -destkeystore {destination}"));
        }
        keytool("-exportcert -rfc -keystore all.p12 -alias root -file trust.pem".into());
        for destination in ["trust.p12", "trust.jks -storetype JKS"] {
            keytool(format!("-importcert -file trust.pem -alias root -keystore {destination}"));
        }
        for output in
            [&format!("client.pem -passout pass:{key_password}"), "client.key -nocerts -nodes", "client.crt -nokeys"]
        {
            stores.run(&format!("openssl pkcs12 -in client.p12 -passin pass:{password} -out {output}"));
        }
        stores
    }

    fn run(&self, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().expect("a program"));
        process::run(command.args(words).current_dir(self.0.path())).assert_success();
    }

    pub(crate) fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).expect("a store")
    }
}
