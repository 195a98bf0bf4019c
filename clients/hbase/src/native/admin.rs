//! The calls that go to the master.

use bytes::Bytes;
use prost::Message;

use super::{NativeClient, handshake::Service, proto};
use crate::{Error, Family, NewTable, Result, TableInfo, TableName, retry::retry};

const A_DAY_MS: &str = "86400000";

impl NativeClient {
    /// Makes one attempt to describe the table.
    pub(super) async fn describe_once(&self, table: &TableName) -> Result<Option<TableInfo>> {
        let request = proto::GetTableDescriptorsRequest { names: vec![table.into()] };
        let reply: proto::GetTableDescriptorsResponse = self.call_master("GetTableDescriptors", &request).await?;
        let Some(schema) = reply.schemas.into_iter().next() else { return Ok(None) };
        let region_ids = match self.fresh_regions(table).await {
            // The master lists a table a moment before its regions exist, and a moment after they are gone.
            Err(error) if error.kind == crate::ErrorKind::NoTable => Err(Error::transient("the table has no regions")),
            regions => regions.map(|regions| regions.ids()),
        }?;
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        let family = |family: &proto::FamilySchema| {
            let attribute = |name: &str| family.attributes.iter().find(|it| it.name == name).map(|it| text(&it.value));
            Family {
                has_new_version_behavior: attribute("NEW_VERSION_BEHAVIOR")
                    .is_some_and(|it| it.eq_ignore_ascii_case("true")),
                ..Family::new(&family.name, attribute("TTL").and_then(|ttl| ttl.parse().ok()))
            }
        };
        Ok(Some(TableInfo {
            families: schema.families.iter().map(family).collect(),
            attributes: schema.attributes.iter().map(|pair| (text(&pair.name), text(&pair.value))).collect(),
            region_ids,
        }))
    }

    pub(super) async fn is_namespace_missing(&self, table: &TableName) -> Result<bool> {
        let request = proto::GetNamespaceDescriptorRequest { name: table.namespace.clone() };
        match retry(self.operation_timeout, || self.call_master::<()>("GetNamespaceDescriptor", &request)).await {
            // A user may be allowed to create tables, and not to ask this.
            Err(error) if error.kind == crate::ErrorKind::Refused => Ok(error.is_missing_namespace()),
            reply => reply.map(|()| false),
        }
    }

    pub(super) async fn create_table(&self, table: &NewTable) -> Result<bool> {
        let pair =
            |name: &str, value: &str| proto::Pair { name: name.to_owned().into(), value: value.to_owned().into() };
        let family = |name: &String| proto::FamilySchema {
            name: name.clone().into(),
            attributes: vec![
                pair("VERSIONS", "1"),
                pair("BLOOMFILTER", "ROW"),
                pair("hbase.hstore.time.to.purge.deletes", A_DAY_MS),
            ],
        };
        let schema = proto::TableSchema {
            name: (&table.name).into(),
            attributes: table.attributes.iter().map(|(name, value)| pair(name, value)).collect(),
            families: table.families.iter().map(family).collect(),
        };
        let request = proto::CreateTableRequest { schema, split_keys: table.split_keys.clone() };
        let created = async {
            let attempt = || async { self.call_master("CreateTable", &request).await.map_err(Error::of_creation) };
            let procedure = retry(self.operation_timeout, attempt).await?;
            retry(self.operation_timeout, || self.check_finished(&procedure)).await
        };
        let is_new = match created.await {
            Err(error) if error.is_exception("TableExistsException") => false,
            other => other.map(|()| true)?,
        };
        retry(self.operation_timeout, || async { self.fresh_regions(&table.name).await?.check_assigned() }).await?;
        Ok(is_new)
    }

    async fn check_finished(&self, procedure: &proto::Procedure) -> Result<()> {
        match self.call_master("getProcedureResult", procedure).await? {
            proto::ProcedureResult { exception: Some(proto::ForeignException { cause }), .. } => {
                Err(Error::refused(Error::exception(&cause.class, &cause.message).message))
            }
            proto::ProcedureResult { state: proto::PROCEDURE_RUNNING, .. } => {
                Err(Error::transient("the master is still creating the table"))
            }
            _ => Ok(()),
        }
    }

    async fn call_master<R: Message + Default>(&self, method: &str, request: &impl Message) -> Result<R> {
        let reply = async {
            let master =
                self.registry.entries().await?.master.ok_or_else(|| Error::transient("HBase has no master"))?;
            self.servers.call((&master, Service::Master), method, request, Vec::new()).await
        };
        reply.await.map(|(reply, _)| reply).inspect_err(|_| self.registry.invalidate())
    }
}
