//! The settings for keepalives and timeouts on a TCP socket.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::settings::Settings;

/// The options of a TCP socket.
#[derive(Clone)]
pub(super) struct Tcp {
    keepalive: Option<TcpKeepalive>,
    #[cfg(target_os = "linux")]
    user_timeout: Option<Duration>,
}

impl Tcp {
    pub fn read(settings: &Settings) -> Result<Tcp, String> {
        // Zero leaves the system's own value.
        let positive = |key| settings.number::<u32>(key).map(|number| number.filter(|number| *number > 0));
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) = positive("keepalives_idle")? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = positive("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = positive("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        Ok(Tcp {
            keepalive: (settings.number::<i32>("keepalives")? != Some(0)).then_some(keepalive),
            #[cfg(target_os = "linux")]
            user_timeout: positive("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    pub fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(stream);
        if let Some(keepalive) = &self.keepalive {
            socket.set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(self.user_timeout)?;
        stream.set_nodelay(true)
    }
}
