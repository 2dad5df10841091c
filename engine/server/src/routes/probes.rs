//! What a supervisor and a load balancer ask. Neither waits for the engine.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use tallyflow::{Code, Health};

use crate::app::App;
use crate::problem::Problem;
use crate::reply;

/// A write that would have to wait behind a job as old as this is better sent elsewhere.
const SLOW: Duration = Duration::from_secs(5);

/// Whether the engine makes progress.
pub async fn alive(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    let longest = Duration::from_secs(app.options.limits.stall_seconds as u64);
    require_progress(app.engine.health(), longest)?;
    Ok(ok())
}

/// Whether it takes writes.
pub async fn ready(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    let health = app.engine.health();
    require_progress(health, SLOW.min(Duration::from_secs(app.options.limits.stall_seconds as u64)))?;
    if health.is_memory_full {
        return Err(unavailable(
            Code::MemoryLimit.as_str(),
            "the engine is at its limit `memory_bytes`".into(),
        ));
    }
    if health.is_queue_full {
        return Err(unavailable("overloaded", "the engine's queue is full".into()));
    }
    Ok(ok())
}

fn require_progress(health: Health, longest: Duration) -> Result<(), Problem> {
    if health.is_stopped {
        return Err(unavailable(Code::Stopped.as_str(), "the engine has stopped".into()));
    }
    if health.busy_for > longest {
        let detail = format!("the engine has been at one job for {} seconds", health.busy_for.as_secs());
        return Err(unavailable("stalled", detail));
    }
    Ok(())
}

fn unavailable(code: &'static str, detail: String) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
}

fn ok() -> Response {
    reply::json(&serde_json::json!({"status": "ok"}))
}
