//! From the command line to a checked [`Job`](anabranch_engine::Job).

mod args;
mod catalog;
mod check;
mod clock;
mod cluster;
mod footprint;
mod job;
pub(crate) mod kudu_job;
mod shaping;
mod targets;

pub(crate) use anabranch_config_schema::Purpose;

pub(crate) use self::{
    args::{ConfigArgs, diagnostics_of},
    catalog::CATALOG,
    check::Checked,
    footprint::{Footprint, Taken},
    shaping::SinkShapeConfig,
    targets::Targets,
};
