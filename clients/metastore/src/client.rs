//! The calls on databases, tables and partitions.

use std::fmt::Display;

use anabranch_client_thrift::{self as thrift, Struct, Value};

use crate::{
    Endpoint, Error, Partition, Result, Table,
    connection::Connection,
    error::Kind::{self, NoSuchObject, Outage, Refused},
};

const PARTITIONS_PER_CALL: usize = 100;

/// What each of a call's exceptions means, in the order of their numbers. A `MetaException` is most often trouble in
/// the metastore's own database, and an `AlreadyExistsException` a race that the next try sees the end of.
type Exceptions = &'static [Kind];

/// Parts of the messages of those `MetaException`s for which a retry cannot help.
const PERMANENT: [&str; 5] =
    ["AccessControlException", "Permission denied", "privilege", "No FileSystem for scheme", "ClassNotFoundException"];

pub struct Client(Connection);

impl Client {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        Connection::open(endpoint).map(Self)
    }

    pub fn has_database(&mut self, name: &str) -> Result<bool> {
        let reply = self.call("get_database", name, Struct::new().with(1, name), &[NoSuchObject]);
        Ok(if_present(reply)?.is_some())
    }

    /// Succeeds if another client has just created it.
    pub fn create_database(&mut self, name: &str) -> Result<()> {
        const USER: i32 = 1;
        let database = Struct::new().with(1, name).with(6, &self.0.user).with(7, USER);
        match self.call("create_database", name, Struct::new().with(1, database), &[Outage, Refused]) {
            Err(error) if !self.has_database(name).unwrap_or(false) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn table(&mut self, database: &str, name: &str) -> Result<Option<Table>> {
        let names = Struct::new().with(1, database).with(2, name);
        let subject = format!("{database}.{name}");
        // The first call came with Hive 2.3, and the second went with Hive 4.0.1.
        let table =
            match self.call("get_table_req", &subject, Struct::new().with(1, names.clone()), &[Outage, NoSuchObject]) {
                Err(error) if error.kind == Kind::NoSuchCall => {
                    self.call("get_table", &subject, names, &[Outage, NoSuchObject]).map(|reply| reply.child(0))
                }
                reply => reply.map(|reply| reply.child(0).child(1)),
            };
        Ok(if_present(table)?.map(Table::decode))
    }

    pub fn create_table(&mut self, table: &Table) -> Result<()> {
        let arguments = Struct::new().with(1, table.encode().with(3, &self.0.user)).with(2, context(false));
        let exceptions = &[Outage, Refused, Outage, NoSuchObject];
        self.call("create_table_with_environment_context", full_name(table), arguments, exceptions).map(drop)
    }

    /// With `cascade`, the partitions get the table's columns too.
    pub fn alter_table(&mut self, table: &Table, cascade: bool) -> Result<()> {
        let arguments = names(table).with(3, table.encode()).with(4, context(cascade));
        self.call("alter_table_with_environment_context", full_name(table), arguments, &[Refused]).map(drop)
    }

    /// Names such as `day=mon/hour=7`, with Hive's escapes.
    pub fn partition_names(&mut self, table: &Table) -> Result<Vec<String>> {
        let reply = self.call("get_partition_names", full_name(table), names(table).with(3, -1i16), &[])?;
        Ok(reply.items(0).iter().map(Value::text).collect())
    }

    /// Partitions that exist already stay as they are.
    pub fn add_partitions(&mut self, table: &Table, partitions: &[Partition]) -> Result<()> {
        partitions.chunks(PARTITIONS_PER_CALL).try_for_each(|partitions| {
            let partitions: Vec<_> = partitions.iter().map(|partition| table.encode_partition(partition)).collect();
            let request = names(table).with(3, partitions).with(4, true).with(5, false);
            self.call("add_partitions_req", full_name(table), Struct::new().with(1, request), &[Refused]).map(drop)
        })
    }

    /// Leaves its files, and succeeds if there is no such partition.
    pub fn drop_partition(&mut self, table: &Table, values: &[String]) -> Result<()> {
        let arguments = names(table).with(3, Value::strings(values.to_vec())).with(4, false);
        if_present(self.call("drop_partition", full_name(table), arguments, &[NoSuchObject])).map(drop)
    }

    fn call(&mut self, name: &str, subject: impl Display, arguments: Struct, exceptions: Exceptions) -> Result<Struct> {
        let reply = self.0.thrift.call(name, &arguments).map_err(|error| {
            let thrift::Error::Exception { number, message } = &error else { return error.into() };
            let kind = match exceptions.get(*number as usize - 1).copied().unwrap_or(Outage) {
                Outage if PERMANENT.iter().any(|sign| message.contains(sign)) => Refused,
                kind => kind,
            };
            Error::new(kind, Error::from(error).to_string())
        });
        reply.map_err(|error: Error| {
            error.context(format_args!("the metastore at {}: {name} on {subject}", self.0.address))
        })
    }
}

fn if_present<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if error.kind == NoSuchObject => Ok(None),
        reply => reply.map(Some),
    }
}

fn names(table: &Table) -> Struct {
    Struct::new().with(1, &table.database).with(2, &table.name)
}

fn full_name(table: &Table) -> String {
    format!("{}.{}", table.database, table.name)
}

/// Turns off the update of statistics, for which the metastore would list the table's files at each change.
fn context(cascade: bool) -> Struct {
    let properties = [("DO_NOT_UPDATE_STATS", true), ("CASCADE", cascade)];
    Struct::new().with(1, Value::string_map(properties.map(|(key, flag)| (key, flag.to_string()))))
}
