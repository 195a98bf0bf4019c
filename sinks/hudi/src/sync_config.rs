//! The parameters of the sync, under Flink's names and under those of Hudi's Spark writer.

use anabranch_api::{Code, OneOrMany, Problem};
use anabranch_client_kerberos::{Credentials, Protection};
use anabranch_client_metastore::{Address, Endpoint, Kerberos};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::aliases::{agreed, split_names};

const URIS: &str = "hive_sync.metastore.uris";
const PROTECTION: &str = "hadoop.rpc.protection";
const DEFAULT_PORT: u16 = 9083;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct SyncConfig {
    /// The Hive metastores in which to register the table. The first that answers is used.
    #[serde(rename = "hive_sync.metastore.uris")]
    #[schemars(example = &"thrift://metastore:9083")]
    uris: Option<OneOrMany>,

    /// Whether to register the table. True by default if there is a metastore's address.
    #[serde(rename = "hive_sync.enabled")]
    enabled: Option<bool>,

    /// The database in the metastore. Defaults to `hoodie.database.name`, else to `default`.
    #[serde(rename = "hive_sync.db")]
    database: Option<String>,

    /// The name in the metastore. Defaults to the table's name, with `_` for each character that Hive does not take.
    #[serde(rename = "hive_sync.table")]
    #[schemars(example = &"ods_${table}")]
    table: Option<String>,

    /// Whether a missing database is created.
    #[serde(rename = "hive_sync.auto_create_db")]
    #[schemars(extend("default" = true))]
    creates_database: Option<bool>,

    /// Gives the plain name to the read-optimized view of a merge-on-read table, in place of the name with `_ro`.
    #[serde(rename = "hive_sync.skip_ro_suffix")]
    #[schemars(extend("default" = false))]
    skips_ro_suffix: Option<bool>,

    /// If false, Hive sees timestamps as `bigint`, as in the tables that Hudi's Spark writer registers by default.
    /// If it is not set, an existing entry keeps the form that it has.
    #[serde(rename = "hive_sync.support_timestamp")]
    #[schemars(extend("default" = true))]
    has_timestamps: Option<bool>,

    /// The same as `hive_sync.enabled`.
    #[serde(rename = "hive_sync.enable")]
    older_enabled: Option<bool>,

    /// The same as `hive_sync.enabled`.
    #[serde(rename = "hoodie.datasource.meta.sync.enable")]
    meta_enabled: Option<bool>,

    /// The same as `hive_sync.enabled`.
    #[serde(rename = "hoodie.datasource.hive_sync.enable")]
    spark_enabled: Option<bool>,

    /// The same as `hive_sync.metastore.uris`.
    #[serde(rename = "hoodie.datasource.hive_sync.metastore.uris")]
    spark_uris: Option<OneOrMany>,

    /// The same as `hive_sync.db`.
    #[serde(rename = "hoodie.datasource.hive_sync.database")]
    spark_database: Option<String>,

    /// The same as `hive_sync.table`.
    #[serde(rename = "hoodie.datasource.hive_sync.table")]
    spark_table: Option<String>,

    /// The same as `hive_sync.auto_create_db`.
    #[serde(rename = "hoodie.datasource.hive_sync.auto_create_database")]
    spark_creates_database: Option<bool>,

    /// The same as `hive_sync.skip_ro_suffix`.
    #[serde(rename = "hoodie.datasource.hive_sync.skip_ro_suffix")]
    spark_skips_ro_suffix: Option<bool>,

    /// The same as `hive_sync.support_timestamp`.
    #[serde(rename = "hoodie.datasource.hive_sync.support_timestamp")]
    spark_has_timestamps: Option<bool>,

    /// Whether the metastore takes Kerberos. True by default if its principal, a keytab or a login principal is set.
    #[serde(rename = "hive.metastore.sasl.enabled")]
    has_sasl: Option<bool>,

    /// The metastore's Kerberos principal, in which `_HOST` stands for the host in its address. Defaults to `hive/_HOST`.
    #[serde(rename = "hive.metastore.kerberos.principal")]
    #[schemars(example = &"hive/_HOST@EXAMPLE.COM", length(min = 1))]
    service: Option<String>,

    /// What the metastore must offer under Kerberos: `authentication`, `integrity` or `privacy`, or several in order
    /// of preference. By default the strongest on offer is used. HDFS takes this setting from `core-site.xml`.
    #[serde(rename = "hadoop.rpc.protection")]
    protections: Option<OneOrMany>,
}

#[derive(Debug, Clone)]
pub(crate) struct SyncSettings {
    pub(crate) endpoint: Endpoint,
    pub(crate) database: String,
    pub(crate) table: String,
    pub(crate) creates_database: bool,
    pub(crate) skips_ro_suffix: bool,
    pub(crate) has_timestamps: Option<bool>,
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn check_name(given: Option<(&str, &String)>, default: &str, problems: &mut Vec<Problem>) -> String {
    if let Some((key, name)) = given.filter(|(_, name)| name.is_empty() || !name.chars().all(is_name_part)) {
        let message = format!("Hive cannot take the name {name:?}: it has only ASCII letters, digits and `_`");
        problems.push(Problem::error(key, message).with_code(Code::InvalidValue));
    }
    given.map_or(default, |(_, name)| name).replace(|c| !is_name_part(c), "_").to_ascii_lowercase()
}

fn parse_address(uri: &str) -> Option<Address> {
    Address::parse(uri.strip_prefix("thrift://")?.trim_end_matches('/'), DEFAULT_PORT)
}

impl SyncConfig {
    /// `None` if the table is not to be registered.
    pub(crate) fn check(
        &self,
        default_database: Option<&str>,
        table_name: &str,
        login: Option<&Credentials>,
        problems: &mut Vec<Problem>,
    ) -> Option<SyncSettings> {
        let switches = [
            ("hive_sync.enabled", self.enabled),
            ("hive_sync.enable", self.older_enabled),
            ("hoodie.datasource.hive_sync.enable", self.spark_enabled),
            ("hoodie.datasource.meta.sync.enable", self.meta_enabled),
        ];
        let [uris, spark_uris] = [&self.uris, &self.spark_uris].map(|uris| uris.as_ref().map(split_names));
        let uris = agreed([(URIS, uris), ("hoodie.datasource.hive_sync.metastore.uris", spark_uris)], problems);
        let database = [
            ("hive_sync.db", self.database.as_ref()),
            ("hoodie.datasource.hive_sync.database", self.spark_database.as_ref()),
        ];
        let table = [
            ("hive_sync.table", self.table.as_ref()),
            ("hoodie.datasource.hive_sync.table", self.spark_table.as_ref()),
        ];
        let database = agreed(database, problems);
        let table = agreed(table, problems);
        let (uris_key, uris) = match (agreed(switches, problems), uris.filter(|(_, uris)| !uris.is_empty())) {
            (Some((_, false)), _) => return None,
            (_, Some(uris)) => uris,
            (Some((key, true)), None) => {
                let message = format!("needs `{URIS}`, such as `thrift://metastore:9083`");
                problems.push(Problem::error(key, message).with_code(Code::MissingKey));
                return None;
            }
            (None, None) => {
                let unused = database.or(table).map(|(key, _)| key);
                problems.extend(unused.map(|key| Problem::warning(key, format!("has no effect without `{URIS}`"))));
                return None;
            }
        };
        let addresses = uris.iter().map(|uri| parse_address(uri)).collect::<Option<_>>();
        if addresses.is_none() {
            problems.push(Problem::error(uris_key, "expected `thrift://host:port`").with_code(Code::InvalidValue));
        }
        let mut flag = |spellings: [(&'static str, Option<bool>); 2]| agreed(spellings, problems).map(|(_, flag)| flag);
        let creates_database = flag([
            ("hive_sync.auto_create_db", self.creates_database),
            ("hoodie.datasource.hive_sync.auto_create_database", self.spark_creates_database),
        ]);
        let skips_ro_suffix = flag([
            ("hive_sync.skip_ro_suffix", self.skips_ro_suffix),
            ("hoodie.datasource.hive_sync.skip_ro_suffix", self.spark_skips_ro_suffix),
        ]);
        let has_timestamps = flag([
            ("hive_sync.support_timestamp", self.has_timestamps),
            ("hoodie.datasource.hive_sync.support_timestamp", self.spark_has_timestamps),
        ]);
        Some(SyncSettings {
            database: check_name(database, default_database.unwrap_or("default"), problems),
            table: check_name(table, table_name, problems),
            creates_database: creates_database.unwrap_or(true),
            skips_ro_suffix: skips_ro_suffix.unwrap_or(false),
            has_timestamps,
            endpoint: Endpoint { kerberos: self.check_kerberos(login, problems), addresses: addresses? },
        })
    }

    fn check_kerberos(&self, login: Option<&Credentials>, problems: &mut Vec<Problem>) -> Option<Kerberos> {
        if !self.has_sasl.unwrap_or(login.is_some() || self.service.is_some()) {
            let message = "needs Kerberos; set `hive.metastore.sasl.enabled`";
            problems.extend(self.protections.as_ref().map(|_| Problem::error(PROTECTION, message)));
            return None;
        }
        let mut protections = Vec::new();
        for name in self.protections.iter().flat_map(split_names) {
            match name.parse::<Protection>() {
                Ok(protection) => protections.push(protection),
                Err(why) => problems.push(Problem::error(PROTECTION, why).with_code(Code::InvalidValue)),
            }
        }
        Some(Kerberos {
            credentials: login.cloned().unwrap_or(Credentials::TicketCache { name: None, principal: None }),
            service: self.service.clone().unwrap_or_else(|| "hive/_HOST".into()),
            protections: if protections.is_empty() { Protection::ANY.into() } else { protections },
        })
    }
}
