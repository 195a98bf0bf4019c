//! What a running job shows of itself.

mod logs;
pub(crate) mod metrics;
pub(crate) mod page;
mod routes;
mod stopped;

use crate::support::{http, job::Job, process::Running};

/// A job that runs with `http.address`.
pub(crate) struct Served {
    pub(crate) job: Running,
    pub(crate) address: String,
}

impl Served {
    pub(crate) fn start(job: &Job, arguments: &[&str]) -> Self {
        let mut job = job.spawn(&[&["--set=http.address=127.0.0.1:0"], arguments].concat());
        job.wait_for_log("metrics are at http://");
        let log = job.stderr();
        let address = log.split("metrics are at http://").nth(1).and_then(|rest| rest.split('/').next());
        Self { address: address.unwrap().to_owned(), job }
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        get(&self.address, path)
    }

    /// The value of a line of `/metrics`, such as `anabranch_readers`.
    pub(crate) fn metric(&self, series: &str) -> Option<f64> {
        metric(&self.address, series)
    }

    #[track_caller]
    pub(crate) fn await_metric(&mut self, series: &str, is_wanted: impl Fn(f64) -> bool) {
        self.job.wait_until(series, || metric(&self.address, series).is_some_and(&is_wanted));
    }
}

fn get(address: &str, path: &str) -> (u16, String) {
    let answer = http::request(address, "GET", path, "");
    let (head, body) = answer.split_once("\r\n\r\n").expect("an HTTP answer");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

fn metric(address: &str, series: &str) -> Option<f64> {
    get(address, "/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// A series of the table `t`.
fn of_sink(name: &str, sink: &str) -> String {
    format!(r#"anabranch_{name}{{sink="{sink}",table="t"}}"#)
}

fn in_state(sink: &str, state: &str) -> String {
    format!(r#"anabranch_table_state{{sink="{sink}",table="t",state="{state}"}}"#)
}
