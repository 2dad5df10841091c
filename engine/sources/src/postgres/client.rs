//! A blocking connection that speaks text. The `postgres` crate has no replication, and would bring an async runtime.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tallyflow::source::Request;

use super::address::Address;
use super::error::{Error, Result};
use super::socket::{self, Socket};
use super::wire::Wire;

/// These fix how values are written, in queries and in replication alike.
const SETTINGS: &str = "set datestyle = 'ISO'; set timezone = 'UTC'; set intervalstyle = 'postgres'; \
                        set extra_float_digits = 3; set bytea_output = 'hex'";

pub(super) struct Client {
    socket: Box<dyn Socket>,
    request: Request,
    input: BytesMut,
    output: BytesMut,
    buffer: Box<[u8]>,
    /// Whether the answer to a query has been left partly read.
    is_busy: bool,
    pub last_heard: Instant,
}

/// Is given each row's cells.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&[Option<&str>]) -> Result<()>;

impl Client {
    /// One that `replicates` takes the commands of replication too, but no bound values.
    pub fn connect(address: &Address, replicates: bool, request: &Request) -> Result<Client> {
        let mut client = Client {
            socket: socket::connect(address)?,
            request: request.clone(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            buffer: vec![0; 1 << 16].into(),
            is_busy: true,
            last_heard: Instant::now(),
        };
        let parameters = [
            ("user", &*address.user),
            ("database", &address.database),
            ("application_name", &address.application),
            ("client_encoding", "UTF8"),
            ("options", &address.options),
            ("replication", if replicates { "database" } else { "" }),
        ];
        client.send(|out| {
            frontend::startup_message(parameters.into_iter().filter(|(_, value)| !value.is_empty()), out)
        })?;
        client.log_in(address)?;
        client.answer(&mut |_| Ok(()))?;
        client.execute(SETTINGS).and(Ok(client))
    }

    fn log_in(&mut self, address: &Address) -> Result<()> {
        let password = || {
            let missing =
                || Error::new("the server wants a password; put it in the address or in `PGPASSWORD`");
            address.password.as_deref().map(str::as_bytes).ok_or_else(missing)
        };
        let mut scram = None;
        loop {
            let (b'R', body) = self.wait(Duration::from_secs(address.timeout_seconds))? else {
                return Err(Error::garbled());
            };
            let mut wire = Wire(&body);
            match (wire.u32()?, &mut scram) {
                (0, None) => return Ok(()),
                (3, None) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out))?;
                }
                (5, None) => {
                    let hash = md5_hash(address.user.as_bytes(), password()?, wire.bytes()?);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (10, None) => {
                    let scram = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
                }
                (11, Some(scram)) => {
                    scram.update(wire.0).map_err(Error::new)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (12, exchange @ Some(_)) => {
                    exchange.take().map_or(Ok(()), |mut scram| scram.finish(wire.0)).map_err(Error::new)?
                }
                _ => return Err(Error::new("the server wants a way of logging in other than a password")),
            }
        }
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        self.output.clear();
        write(&mut self.output).map_err(Error::new)?;
        self.socket.write_all(&self.output)?;
        Ok(self.socket.flush()?)
    }

    /// The next message's tag and body, or `None` if there is none for a moment. An error from the server is an error.
    pub fn receive(&mut self) -> Result<Option<(u8, BytesMut)>> {
        loop {
            if let [tag, a, b, c, d, ..] = self.input[..] {
                let length =
                    (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4).ok_or_else(Error::garbled)?;
                if self.input.len() - 5 >= length {
                    self.input.advance(5);
                    match (tag, self.input.split_to(length)) {
                        (b'E', body) => return Err(refusal(Wire(&body))?),
                        // A notice, or a setting's new value.
                        (b'N' | b'S', _) => continue,
                        message => return Ok(Some(message)),
                    }
                }
            }
            if self.request.is_stopped() {
                return Err(Error::new("it was stopped"));
            }
            match self.socket.read(&mut self.buffer) {
                Ok(0) => return Err(io::Error::other("the server closed the connection").into()),
                Ok(length) => self.input.extend_from_slice(&self.buffer[..length]),
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                    ) =>
                {
                    return Ok(None);
                }
                Err(error) => return Err(error.into()),
            }
            self.last_heard = Instant::now();
        }
    }

    /// Fails if the server has been silent for so long.
    pub fn require_heard(&self, patience: Duration) -> Result<()> {
        if self.last_heard.elapsed() > patience {
            Err(io::Error::other("the server does not answer").into())
        } else {
            Ok(())
        }
    }

    fn wait(&mut self, patience: Duration) -> Result<(u8, BytesMut)> {
        loop {
            match self.receive()? {
                Some(message) => return Ok(message),
                None => self.require_heard(patience)?,
            }
        }
    }

    /// Reads an answer, until the server is ready for more or starts to replicate.
    fn answer(&mut self, visit: Visit<'_>) -> Result<()> {
        while self.is_busy {
            match self.wait(Duration::MAX)? {
                (b'D', body) => {
                    let mut wire = Wire(&body);
                    visit(&(0..wire.u16()?).map(|_| wire.cell()).collect::<Result<Vec<_>>>()?)?;
                }
                (b'Z' | b'W', _) => self.is_busy = false,
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs some SQL, or one statement with values bound to it.
    pub fn query(&mut self, sql: &str, values: &[&str], visit: Visit<'_>) -> Result<()> {
        while let Err(error) = self.answer(&mut |_| Ok(())) {
            if !matches!(error, Error::Server(..)) {
                return Err(error);
            }
        }
        self.send(|out| {
            if values.is_empty() {
                return frontend::query(sql, out);
            }
            let write = |value: &&str, out: &mut BytesMut| {
                out.extend_from_slice(value.as_bytes());
                Ok(IsNull::No)
            };
            frontend::parse("", sql, [], out)?;
            frontend::bind("", "", [], values, write, [], out)
                .map_err(|_| io::Error::other("a query has too many values"))?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })?;
        self.is_busy = true;
        self.answer(visit)
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql, &[], &mut |_| Ok(()))
    }

    /// The first cells of each row, with a null as empty text.
    pub fn rows<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<Vec<[String; N]>> {
        let mut rows = Vec::new();
        self.query(sql, values, &mut |cells| {
            rows.push(
                cells
                    .first_chunk::<N>()
                    .ok_or_else(Error::garbled)?
                    .map(|cell| cell.unwrap_or_default().into()),
            );
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn row<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<[String; N]> {
        self.rows(sql, values)?.pop().ok_or_else(Error::garbled)
    }
}

/// So that the server logs no lost connection.
impl Drop for Client {
    fn drop(&mut self) {
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

fn refusal(mut wire: Wire<'_>) -> Result<Error> {
    let (mut state, mut message) = Default::default();
    loop {
        match wire.u8()? {
            0 => return Ok(Error::Server(state, message)),
            b'C' => state = wire.name()?,
            b'M' => message = wire.name()?,
            _ => _ = wire.name()?,
        }
    }
}
