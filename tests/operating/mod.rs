//! The commands with which an operator looks at a job and steps in.

mod kudu_source;
mod lease;
mod mysql_source;
mod seek;
mod status;
mod verify;
mod verify_sinks;
