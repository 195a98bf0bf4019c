//! Turns the files of another tool's job into a config.
//!
//! 1. `input` reads each file and tells its kind.
//! 2. `flink`, `cdc` and `streamer` make a [`flow::Flow`] of each table that the job writes. They share `sql`.
//! 3. `check` validates each flow alone, and so learns from the catalog which options carry over.
//! 4. `job` joins the flows into one job, and `yaml` prints it.
//!
//! A flow is carried over with all that decides its rows, or not at all.

mod cdc;
mod check;
mod database;
mod flink;
mod flow;
mod hudi;
mod input;
mod job;
mod remark;
mod settings;
mod shape;
mod sql;
mod streamer;
mod yaml;

use std::path::PathBuf;

use self::{
    flow::Flow,
    input::{Input, Kind},
    job::Job,
    remark::{Refusal, Remarks},
};
pub(crate) use self::{
    input::kind_of_job,
    remark::{Remark, Weight},
};

/// Each flow is validated alone and compared with the others.
const MAX_FLOWS: usize = 500;

pub(crate) struct Imported {
    /// Absent if no table could be carried over.
    pub(crate) config: Option<String>,
    pub(crate) remarks: Vec<Remark>,
}

pub(crate) fn import(paths: &[PathBuf]) -> Imported {
    let mut remarks = Remarks::default();
    let config = config_of(paths, &mut remarks).unwrap_or_else(|refusal| {
        remarks.refuse(refusal);
        None
    });
    Imported { config, remarks: remarks.sorted() }
}

fn config_of(paths: &[PathBuf], remarks: &mut Remarks) -> Result<Option<String>, Refusal> {
    let inputs = input::read_all(paths)?;
    let Some(first) = inputs.first() else { return Ok(None) };
    let flows = match first.kind {
        Kind::FlinkSql => flink::flows(&inputs, remarks)?,
        Kind::CdcPipeline => cdc::flows(first, remarks)?,
        Kind::StreamerCommand | Kind::Properties | Kind::AvroSchema => vec![streamer::flow(&inputs, remarks)?],
    };
    if let Some(flow) = flows.get(MAX_FLOWS) {
        return Err(flow.place.refusal(format!("the job writes more than the limit of {MAX_FLOWS} tables")));
    }
    let flows: Vec<Flow> = flows.into_iter().filter_map(|flow| check::flow(flow, remarks)).collect();
    let job = Job::of(flows, remarks);
    // A pipeline's entries are patterns, so one of them could take the tables of another that was left out.
    let is_all_or_nothing = first.kind == Kind::CdcPipeline;
    let Some(job) = job.filter(|_| !(is_all_or_nothing && remarks.has_errors())) else { return Ok(None) };
    check::job(&job, &first.start(), remarks)?;
    let files: Vec<_> = inputs.iter().map(Input::name).collect();
    Ok(Some(yaml::header(&files, &remarks.sorted()) + &yaml::body(&job)))
}
