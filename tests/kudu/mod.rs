//! Kudu as a source and as a sink, on real clusters, judged by the official client.

mod definition;
mod fail_over;
mod faults;
mod late_writes;
mod lost_tablets;
mod many_tables;
mod mirror;
mod moves;
mod other_sinks;
mod other_writers;
mod parameters;
mod partial_updates;
mod ranges;
mod security;
mod server_bugs;
mod sink;
mod standby;
mod stream;
mod traps;
