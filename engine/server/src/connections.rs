//! Accepts connections, and lets them finish when the server stops.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How long a connection may take over a request's head, or be idle between two.
const IDLE: Duration = Duration::from_secs(75);
/// How long requests have to finish once the server stops.
const GRACE: Duration = Duration::from_secs(5);
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

pub fn listen(addresses: &[SocketAddr]) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(addresses)?;
    // The backlog is long because, after a restart, all the subscribers come back at once.
    SockRef::from(&listener).listen(4_096)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves each connection on a task of its own until `stop` is ready, and returns what that gave.
pub async fn serve<T>(listener: TcpListener, router: Router, stop: impl Future<Output = T>) -> T {
    let mut stop = pin!(stop);
    let mut connections = JoinSet::new();
    // Nothing is sent on this. Dropping it is what tells the connections to finish.
    let stopping = watch::Sender::new(());
    let reason = loop {
        tokio::select! {
            reason = &mut stop => break reason,
            // A finished task stays in the set until it is joined.
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    connections.spawn(serve_connection(socket, router.clone(), stopping.subscribe()));
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    // File descriptors may have run out, and trying again at once would only spin.
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    };
    drop(listener);
    drop(stopping);
    let all_finished = async { while connections.join_next().await.is_some() {} };
    _ = timeout(GRACE, all_finished).await;
    connections.shutdown().await;
    reason
}

async fn serve_connection(mut socket: TcpStream, router: Router, mut stopping: watch::Receiver<()>) {
    _ = socket.set_nodelay(true);
    // The connection borrows the socket until the end of this block.
    {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE);
        let mut connection =
            pin!(http.serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router)));
        tokio::select! {
            _ = &mut connection => {}
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
                return;
            }
        }
    }
    // Closing with input unread resets the connection, and a client that is still sending would never see its refusal.
    _ = socket.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}
