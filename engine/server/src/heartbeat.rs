//! The server's one periodic task.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::app::App;

/// Has every event stream send a heartbeat at each interval, and drops the subscriptions that have been parked too long.
pub async fn run(app: &Arc<App>) -> Infallible {
    let limits = &app.options.limits;
    loop {
        sleep(Duration::from_secs(limits.heartbeat_seconds as u64)).await;
        app.streams.drop_parked_for(Duration::from_secs(limits.resume_seconds as u64));
        // The version comes from the engine, so a heartbeat also shows that the engine answers.
        if let Ok(version) = app.blocking(|app| Ok(app.engine.version()?)).await {
            app.streams.send_heartbeat(version);
        }
    }
}
