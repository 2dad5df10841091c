//! Serves an [`Engine`] over HTTP: definitions, writes, reads, server-sent events, metrics and a console.
//!
//! It runs on Tokio, and logs through `tracing`. A running server describes its routes at `/openapi.json`.
//!
//! ```
//! use tallyflow_server::{Options, Server};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! # let until_told_to_stop = async {};
//! let engine = tallyflow::Engine::builder().build()?;
//! let server = Server::bind("127.0.0.1:0", Options::default())?;
//! println!("http://{}", server.address());
//! server.serve(engine, until_told_to_stop).await?;
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod app;
mod body;
mod connections;
mod figures;
mod heartbeat;
mod metrics;
mod middleware;
mod options;
mod problem;
mod quota;
mod reply;
mod request;
mod routes;
mod streams;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use tallyflow::Engine;
use tallyflow::source::Notice;

use crate::app::App;
use crate::metrics::Metrics;
pub use crate::options::{Limits, Options};

/// A server that is bound to its port. It answers nothing until [`Server::serve`] is called.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    options: Options,
    metrics: Arc<Metrics>,
}

impl Server {
    /// Takes an address such as `127.0.0.1:7171`. One that other machines can reach is refused unless there is a token.
    pub fn bind(address: &str, options: Options) -> io::Result<Server> {
        let failed =
            |cause: io::Error| io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"));
        let addresses = Vec::from_iter(address.to_socket_addrs().map_err(failed)?);
        options.validate(&addresses).map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
        let listener = connections::listen(&addresses).map_err(failed)?;
        Ok(Server { address: listener.local_addr()?, listener, options, metrics: Arc::default() })
    }

    /// Where it listens, with the port that the system chose if it was given 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A function for [`Intake::on_notice`](tallyflow::source::Intake::on_notice), which logs and counts what sources say.
    pub fn notices(&self) -> impl Fn(Notice) + Send + Sync + use<> {
        let metrics = Arc::clone(&self.metrics);
        move |notice| match notice {
            Notice::Warning(message) => tracing::warn!("{message}"),
            Notice::Skipped { message, count, .. } => {
                metrics.records_skipped.inc();
                tracing::warn!(skipped = count, "{message}");
            }
            Notice::Stopped(error) => {
                metrics.sources_stopped.inc();
                tracing::error!(code = %error.code(), "{error}");
            }
            _ => {}
        }
    }

    /// Answers requests until `stop` is ready. It then ends the event streams, and gives other requests five seconds to finish.
    pub async fn serve<T>(self, engine: Engine, stop: impl Future<Output = T>) -> io::Result<T> {
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        let app = Arc::new(App::new(engine, self.options, self.metrics));
        app.figures.ask(&app.engine);
        tracing::info!(url = format!("http://{}", self.address), "listening");
        let until_stopped = async {
            let reason = tokio::select! {
                reason = stop => reason,
                never = heartbeat::run(&app) => match never {},
            };
            // An event stream never finishes by itself, and would use up the time that requests are given.
            app.streams.end();
            reason
        };
        Ok(connections::serve(listener, routes::router(&app), until_stopped).await)
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
