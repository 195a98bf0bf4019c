//! This machine's clock against the server's.

use std::sync::atomic::Ordering::Relaxed;

use anabranch_api::{ErrorKind, Result, Writer};
use serde_json::json;

use super::{Change, Rig, START_MS, batch, position};

const YEAR_MS: i64 = 365 * 24 * 3_600_000;

async fn store(writer: &mut dyn Writer, id: i64) -> Result<()> {
    writer.write(batch(&[Change::put(id, "a", Some("b"))])).await?;
    writer.commit(position(id as usize)).await.map(drop)
}

/// How far after the clocks' start each flush was stamped, in whole seconds.
fn stamps(rig: &Rig) -> Vec<i64> {
    rig.hbase.inner().calls.iter().map(|(_, timestamp)| (timestamp - START_MS) / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_stamps_nothing_whether_it_is_wrong_at_the_start_or_jumps() {
    for step_ms in [YEAR_MS, -YEAR_MS] {
        let rig = Rig::new(0, json!({}));
        let mut running = rig.open().await.writer;
        store(&mut *running, 1).await.unwrap();
        rig.clock_step_ms.store(step_ms, Relaxed);
        let error = store(&mut *running, 2).await.unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Failed);
        assert!(error.message().contains("and HBase's says 2026-01-01T00:00:00Z"), "{error}");
        drop(running);
        assert_eq!(store(&mut *rig.open().await.writer, 2).await, Err(error));

        rig.clock_step_ms.store(0, Relaxed);
        store(&mut *rig.open().await.writer, 2).await.unwrap();
        assert_eq!(stamps(&rig), [0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_a_little_off_gives_way_to_the_servers() {
    for step_ms in [50_000, -50_000] {
        let rig = Rig::new(0, json!({}));
        rig.clock_step_ms.store(step_ms, Relaxed);
        let mut writer = rig.open().await.writer;
        store(&mut *writer, 1).await.unwrap();
        // The machine was suspended for a day, which the monotonic clock does not count.
        [&rig.clock_step_ms, &rig.server_step_ms].iter().for_each(|step| _ = step.fetch_add(86_400_000, Relaxed));
        store(&mut *writer, 2).await.unwrap();
        assert_eq!(stamps(&rig), [0, 86_400]);
    }
}
