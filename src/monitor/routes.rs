//! What each path answers. Nothing here changes the job.

use std::sync::Arc;

use anabranch_engine::{LaneError, LaneProgress};
use hyper::{
    Method, Response, StatusCode,
    header::{self, HeaderValue},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Monitor, metrics, overview, phase_name};
use crate::{
    console::{masked, one_line},
    log,
};

const TEXT: &str = "text/plain; charset=utf-8";
/// The page can load nothing from elsewhere, and no text that gets into it can run.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub(super) fn answer(monitor: &Arc<Monitor>, method: &Method, path: &str) -> Response<String> {
    let found = |content_type, body: &str| (StatusCode::OK, content_type, body.to_owned());
    let (status, content_type, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET and HEAD are served\n".into())
        }
        "/healthz" => found(TEXT, "ok\n"),
        "/readyz" => match reasons_not_ready(monitor) {
            none if none.is_empty() => found(TEXT, "ok\n"),
            lines => (StatusCode::SERVICE_UNAVAILABLE, TEXT, lines),
        },
        "/metrics" => match metrics::render(monitor) {
            Ok(text) => (StatusCode::OK, metrics::CONTENT_TYPE, text),
            Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{cause}\n")),
        },
        "/" => found("text/html; charset=utf-8", include_str!("page/index.html")),
        "/page/style.css" => found("text/css; charset=utf-8", include_str!("page/style.css")),
        "/page/script.js" => found("text/javascript; charset=utf-8", include_str!("page/script.js")),
        "/page/data.json" => (StatusCode::OK, "application/json", page_data(monitor).to_string()),
        _ => (StatusCode::NOT_FOUND, TEXT, "there are /, /metrics, /healthz and /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A line for each reason for which the job is not ready.
fn reasons_not_ready(monitor: &Monitor) -> String {
    let line = |lane: &LaneProgress| {
        let figures = lane.figures();
        let mut text = format!("sink {}, table {}: {}", lane.sink, lane.table, figures.state());
        if let Some(LaneError { message, hint, .. }) = &figures.last_error {
            text += &format!(": {message}");
            text.extend(hint.iter().map(|hint| format!("; {hint}")));
        }
        (!figures.state().is_well()).then(|| one_line(&masked(&text)) + "\n")
    };
    let start = (!monitor.progress.has_started()).then(|| "the source has not been reached yet\n".to_owned());
    start.into_iter().chain(monitor.progress.lanes().iter().filter_map(|lane| line(lane))).collect()
}

fn page_data(monitor: &Monitor) -> Value {
    let table = |lane: &LaneProgress| {
        let figures = lane.figures();
        json!({
            "sink": lane.sink,
            "table": lane.table,
            "target": masked(&lane.target),
            "state": figures.state(),
            "phase": lane.completeness().map(phase_name),
            "fraction_loaded": lane.fraction_loaded(),
            "committed": figures.committed,
            "waiting": figures.waiting,
            "set_aside": figures.set_aside,
            "lag_records": figures.lag.records,
            "lag_seconds": figures.lag.time.map(|time| time.as_secs()),
            "headroom_seconds": figures.lag.headroom.map(|time| time.as_secs()),
            "last_error": figures.last_error.map(|error| error.masked(masked)),
        })
    };
    let sinks = overview::of_sinks(&monitor.progress).into_iter().map(|sink| {
        let mut entry = json!(sink);
        entry["history"] = json!(monitor.history.points(&sink.name));
        entry
    });
    let backlog = monitor.progress.backlog();
    json!({
        "job": monitor.job,
        "version": env!("CARGO_PKG_VERSION"),
        "now": Timestamp::now().as_second(),
        "source": {"type": monitor.source, "readers": monitor.progress.readers(), "retained_log": backlog.retained_log},
        "journal": backlog.journal,
        "sinks": sinks.collect::<Value>(),
        "tables": monitor.progress.lanes().iter().map(|lane| table(lane)).collect::<Value>(),
        "messages": log::recent_problems(),
    })
}
