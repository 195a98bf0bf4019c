//! What every sink must do, seen from outside: through a binary, and through the target system's own client.
//!
//! A sink joins by implementing [`Subject`], and with one `conformance!` line in `sinks.rs`.

mod crashes;
mod custom;
mod replica;
mod rows;
mod schemas;
mod sinks;
mod unchanged;

use std::path::PathBuf;

use serde_json::Value;

pub(crate) use self::{
    crashes::ORDERS,
    replica::Replica,
    schemas::stated,
    sinks::{all_sinks, all_sinks_on, one_sink},
};
use crate::support::job::{ANABRANCH, Job};

/// Names and types. The first is the key.
pub(crate) type Columns<'a> = &'a [(&'a str, &'a str)];

/// One sink, with targets that no other test uses.
pub(crate) trait Subject {
    /// Its name in a config.
    fn name(&self) -> &'static str;

    /// Its settings as entries of a YAML map in flow style. They name the target by `${table}`, and create it.
    fn settings(&self) -> String;

    /// A table's rows by the system's own client, if asking it is cheap. The types are `boolean`, `int`, `bigint`,
    /// `double` and `string`. A null may be left out.
    fn own_rows(&self, job: &Job, table: &str, columns: Columns<'_>) -> Option<Vec<Value>>;

    /// Upserts rows of `id bigint, n int` and deletes one, with the system's own client. Only the tests of `verify`
    /// need it.
    fn change_from_outside(&self, _job: &Job, _table: &str, _upserts: &[(i64, i32)], _deleted: i64) {
        panic!("{} has no client that writes", self.name());
    }

    /// Whether `read` gives back a column of this type as it was written.
    fn holds(&self, _data_type: &str) -> bool {
        true
    }

    /// A binary that has the sink.
    fn program(&self) -> PathBuf {
        ANABRANCH.into()
    }
}

/// Makes a module with every case as a test of one subject. `$needs` is the reason for which they are ignored.
macro_rules! conformance {
    ($module:ident, $subject:expr, $needs:literal) => {
        conformance!(@cases $module, $subject, $needs:
            rows::changes_to_one_key_keep_their_order_within_and_across_runs
            rows::a_composite_key_keeps_its_parts_apart
            rows::every_type_reads_back_at_its_extremes
            rows::a_row_may_be_only_its_key
            rows::tables_can_be_created_ahead_and_are_filled_side_by_side
            rows::a_changed_key_setting_is_refused
            rows::a_truncate_removes_the_rows_before_it
            schemas::columns_come_and_go
            schemas::a_changed_type_never_changes_a_value
            unchanged::a_value_that_is_left_out_stays
            unchanged::a_changed_key_takes_its_values_along_in_either_order
            unchanged::half_of_a_changed_key_is_not_paired_with_a_later_change
            unchanged::an_update_ahead_of_its_snapshot_is_passed_over_once_the_row_has_come
            unchanged::a_refused_row_stops_the_job_or_is_set_aside_alone
            crashes::kills_leave_the_sources_rows
            crashes::a_running_job_can_be_read_refuses_a_second_and_commits_when_stopped
        );
    };
    (@cases $module:ident, $subject:expr, $needs:literal: $($file:ident::$case:ident)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                #[ignore = $needs]
                fn $case() {
                    crate::conformance::$file::$case(Box::new($subject));
                }
            )*
        }
    };
}
use conformance;

#[test]
#[ignore = "needs every sink's server"]
fn one_job_feeds_all_sinks() {
    let replica = Replica::from_files(all_sinks(), "t: {key: [id], columns: {note: string}}");
    let events = crate::support::orders::events(500, 1);
    replica.load(&events.iter().map(|(_, event)| event.parse().unwrap()).collect::<Vec<_>>());
    replica.assert_rows("t", ORDERS, &crate::support::orders::table(500, 1));
}
