//! Reaches a host, over TCP or a Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::address::{Address, Host};
use crate::postgres::error::Result;

/// A read gives up after this long, so that its caller can see to other things.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub(super) struct Socket {
    pub stream: Box<dyn Stream>,
    /// The server's certificate, if the stream has TLS.
    pub certificate: Option<Vec<u8>>,
}

/// Connects, and asks for TLS if `wants_tls` is set. A Unix socket never has TLS.
pub(super) fn connect(address: &Address, host: &Host, wants_tls: bool) -> Result<Socket> {
    let unreachable = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot reach {}, port {}: {error}", host.name, host.port))
    };
    #[cfg(unix)]
    if host.is_socket() {
        let stream = connect_locally(host).map_err(unreachable)?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        stream.set_write_timeout(Some(address.timeout))?;
        return Ok(Socket { stream: Box::new(stream), certificate: None });
    }
    let mut stream = connect_remotely(host, address.timeout).map_err(unreachable)?;
    address.tcp.apply(&stream)?;
    stream.set_read_timeout(Some(address.timeout))?;
    stream.set_write_timeout(Some(address.timeout))?;
    let tls = if wants_tls { address.tls.negotiate(&host.name, &mut stream)? } else { None };
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    let Some(tls) = tls else { return Ok(Socket { stream: Box::new(stream), certificate: None }) };
    let certificate = tls.peer_certificates().and_then(|chain| chain.first()).map(|own| own.to_vec());
    Ok(Socket { stream: Box::new(rustls::StreamOwned::new(tls, stream)), certificate })
}

#[cfg(unix)]
fn connect_locally(host: &Host) -> io::Result<std::os::unix::net::UnixStream> {
    use std::os::unix::net::{SocketAddr, UnixStream};

    let path = host.socket_path();
    #[cfg(target_os = "linux")]
    if let Some(name) = path.to_string_lossy().strip_prefix('@') {
        use std::os::linux::net::SocketAddrExt;
        return UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?);
    }
    UnixStream::connect_addr(&SocketAddr::from_pathname(path)?)
}

fn connect_remotely(host: &Host, timeout: Duration) -> io::Result<TcpStream> {
    let places = match host.ip {
        Some(ip) => vec![SocketAddr::new(ip, host.port)],
        None => (&*host.name, host.port).to_socket_addrs()?.collect(),
    };
    let mut failure = ErrorKind::NotFound.into();
    for place in places {
        match TcpStream::connect_timeout(&place, timeout) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
