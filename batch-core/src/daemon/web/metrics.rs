//! `/metrics`, worked out at each scrape.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use batch_store::Status;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::actions::{Overview, overviews};
use super::{Answer, App};
use crate::daemon::Daemon;
use crate::operator::{OperatorError, RunQuery};

/// Not `job`, which Prometheus keeps for what it scrapes.
const JOB: &str = "batch_job";

type Labels = Vec<(&'static str, String)>;

pub async fn scrape(State(app): State<App>) -> Answer<impl IntoResponse> {
    let openmetrics = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, openmetrics)], app.ask(render).await?))
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn render(daemon: &Daemon) -> Answer<String> {
    let (operator, registry) = (&daemon.operator, &mut Registry::with_prefix("batch"));
    let open = operator.repository.open_requests(0, usize::MAX).map_err(OperatorError::from)?;
    add::<Gauge>(registry, "requests_open", "Requests in the store that have not ended")
        .set(open.len() as i64);
    let running: Gauge =
        add(registry, "requests_running", "Requests that this daemon is carrying out");
    let ended: Family<Labels, Counter> =
        add(registry, "requests_ended", "Requests that this daemon has ended");
    let state = daemon.state.lock();
    running.set(state.busy.len() as i64);
    for ((job, state), count) in &state.ended {
        ended.get_or_create(&vec![(JOB, job.clone()), ("state", state.to_string())]).inc_by(*count);
    }
    drop(state);

    let missed: Family<Labels, Counter> = add(registry, "ticks_missed", "Ticks that were left out");
    let [status, success, next]: [Family<Labels, Gauge>; 3] = [
        ("last_run", "1 for the status of the job's newest run"),
        ("last_success_timestamp_seconds", "When the job's newest completed run ended"),
        ("next_tick_timestamp_seconds", "The job's next tick; in the past if it is overdue"),
    ]
    .map(|(name, help)| add(registry, name, help));
    for Overview { job, last_run, ticks } in overviews(daemon)? {
        let labels = vec![(JOB, job.name.to_owned())];
        if let Some(run) = last_run {
            status
                .get_or_create(&[&labels[..], &[("status", run.status.to_string())]].concat())
                .set(1);
        }
        let completed =
            RunQuery::newest(1).of_job(job.name).with_status(Status::Completed).without_steps();
        if let Some(end) = operator.runs(&completed)?.pop().and_then(|run| run.ended) {
            success.get_or_create(&labels).set(end.as_second());
        }
        if let Some(ticks) = ticks {
            missed.get_or_create(&labels).inc_by(ticks.missed);
            ticks.next.map(|tick| next.get_or_create(&labels).set(tick.as_second()));
        }
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, registry);
    Ok(text)
}
