//! One table that orders cells by timestamp as HBase does, and whose writes are slow, late, repeated and lost.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anabranch_client_hbase::*;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::Instant;

use crate::table::WallClock;

/// A put, or with no value a delete marker. A marker without a qualifier is for the family.
#[derive(Clone)]
struct Entry {
    row: Bytes,
    qualifier: Option<Bytes>,
    timestamp: i64,
    value: Option<Bytes>,
}

pub(super) struct FakeHBase(Mutex<Inner>, WallClock);

#[derive(Default)]
pub(super) struct Inner {
    random: fastrand::Rng,
    exists: bool,
    pub(super) attributes: Vec<(String, String)>,
    /// In the order of their arrival.
    entries: Vec<Entry>,
    /// What calls that never ended may still bring.
    stragglers: Vec<Entry>,
    pub(super) max_delay_ms: u64,
    pub(super) failure_percent: u8,
    /// Whether a compaction may follow any write.
    pub(super) compacts: bool,
    /// When each write began, with the timestamp of its puts.
    pub(super) calls: Vec<(Instant, i64)>,
    under_way: usize,
    pub(super) most_under_way: usize,
}

impl FakeHBase {
    pub(super) fn new(seed: u64, clock: WallClock) -> Self {
        Self(Mutex::new(Inner { random: fastrand::Rng::with_seed(seed), ..Inner::default() }), clock)
    }

    pub(super) fn inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap()
    }

    /// The values of `a` and `b` by id, as Flink would read them.
    pub(super) fn rows(&self) -> BTreeMap<i64, [Option<String>; 2]> {
        let text = |row: &Row, name| {
            let value = String::from_utf8(row.cell(&Column::new("d", Some(name)))?.value.to_vec()).unwrap();
            Some(value).filter(|value| value != "null")
        };
        let rows = self.inner().visible();
        rows.iter()
            .map(|row| (i64::from_be_bytes(row.key[..].try_into().unwrap()), [text(row, "a"), text(row, "b")]))
            .collect()
    }
}

impl Inner {
    pub(super) fn let_stragglers_land(&mut self) {
        self.entries.append(&mut self.stragglers);
    }

    /// As a restore from a snapshot of the empty table would.
    pub(super) fn forget_all(&mut self) {
        self.entries.clear();
    }

    fn visible(&self) -> Vec<Row> {
        let mut markers = BTreeMap::new();
        let mut newest = BTreeMap::<_, &Entry>::new();
        for entry in &self.entries {
            let place = (&entry.row, entry.qualifier.as_ref());
            if entry.value.is_none() {
                markers
                    .entry(place)
                    .and_modify(|until| *until = entry.timestamp.max(*until))
                    .or_insert(entry.timestamp);
            } else if newest.get(&place).is_none_or(|other| other.timestamp <= entry.timestamp) {
                newest.insert(place, entry);
            }
        }
        let mut rows = BTreeMap::<Bytes, Vec<_>>::new();
        for ((row, qualifier), &Entry { timestamp, ref value, .. }) in newest {
            if [qualifier, None]
                .into_iter()
                .all(|name| markers.get(&(row, name)).is_none_or(|&until| until < timestamp))
            {
                let qualifier = qualifier.unwrap().clone();
                let value = value.clone().unwrap();
                rows.entry(row.clone()).or_default().push(StoredCell {
                    family: "d".into(),
                    qualifier,
                    timestamp,
                    value,
                });
            }
        }
        rows.into_iter().map(|(key, cells)| Row { key, cells }).collect()
    }

    /// Forgets the markers, with what they hid.
    fn compact(&mut self) {
        let entries = self.visible().into_iter().flat_map(|Row { key, cells }| {
            cells.into_iter().map(move |StoredCell { qualifier, timestamp, value, .. }| Entry {
                row: key.clone(),
                qualifier: Some(qualifier),
                timestamp,
                value: Some(value),
            })
        });
        self.entries = entries.collect();
    }
}

#[async_trait]
impl Transport for FakeHBase {
    async fn describe(&self, _: &TableName) -> Result<Option<TableInfo>> {
        let families = vec![Family { name: "d".into(), ttl: None, has_new_version_behavior: false }];
        let attributes = self.inner().attributes.clone();
        Ok(self.inner().exists.then(|| TableInfo { families, attributes, region_ids: vec![1] }))
    }

    async fn region_ids(&self, _: &TableName) -> Result<Vec<u64>> {
        Ok(vec![1])
    }

    async fn clock_ms(&self, _: &TableName, _: &str) -> Result<i64> {
        Ok(self.1())
    }

    async fn create(&self, _: &NewTable) -> Result<bool> {
        Ok(!std::mem::replace(&mut self.inner().exists, true))
    }

    async fn apply(&self, _: &TableName, mutations: &[Mutation<'_>], _: Option<Duration>) -> Result<()> {
        let Some(first) = mutations.first() else { return Ok(()) };
        assert!(mutations.is_sorted_by_key(|mutation| mutation.row));
        let entries = mutations.iter().flat_map(|&Mutation { row, kind, timestamp, cells }| {
            cells.iter().map(move |cell| Entry {
                row: Bytes::copy_from_slice(row),
                qualifier: cell.column.qualifier.clone(),
                timestamp,
                value: (kind == MutationKind::Put).then(|| Bytes::copy_from_slice(cell.value)),
            })
        });
        let entries: Vec<_> = entries.collect();
        let delay_ms = {
            let inner = &mut *self.inner();
            inner.calls.push((Instant::now(), first.timestamp + i64::from(first.kind == MutationKind::Delete)));
            inner.under_way += 1;
            inner.most_under_way = inner.most_under_way.max(inner.under_way);
            // A late copy and a compaction together can bring a row back. That limit is documented.
            inner.stragglers.extend(entries.iter().filter(|_| !inner.compacts).cloned());
            inner.random.u64(..=inner.max_delay_ms)
        };
        if delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        }
        let inner = &mut *self.inner();
        inner.under_way -= 1;
        let fails = inner.random.u8(..100) < inner.failure_percent;
        for row in entries.chunk_by(|a, b| (&a.row, a.timestamp) == (&b.row, b.timestamp)) {
            if !fails || inner.random.bool() {
                inner.entries.extend_from_slice(row);
            }
        }
        if inner.compacts && inner.random.bool() {
            inner.compact();
        }
        if fails { Err(Error { kind: ErrorKind::Transient, message: "injected".into() }) } else { Ok(()) }
    }

    async fn get(&self, _: &TableName, keys: &[&[u8]], _: &[Column]) -> Result<Vec<Row>> {
        Ok(self.inner().visible().into_iter().filter(|row| keys.contains(&&*row.key)).collect())
    }

    async fn scan(&self, _: &TableName, scan: &Scan) -> Result<Page> {
        let mut rows = self.inner().visible();
        rows.retain(|row| row.cells.iter().any(|cell| Some(cell.timestamp) > scan.hiding));
        Ok(Page { rows, next: None })
    }
}
