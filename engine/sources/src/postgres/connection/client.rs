//! A blocking connection that speaks text. The `postgres` crate has no replication, and would bring an async runtime.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use tallyflow::source::Request;

use super::address::Host;
use super::socket::Stream;
use crate::postgres::error::{Error, Result};
use crate::postgres::wire::Wire;

/// A blocking connection to one server.
pub(crate) struct Client {
    stream: Box<dyn Stream>,
    pub host: Host,
    /// The request whose stopping ends any wait, and which is given the server's warnings.
    pub request: Option<Request>,
    /// How long the server may be silent before the connection counts as lost.
    pub patience: Duration,
    /// When the server last sent something, or was last given a query.
    silent_since: Instant,
    /// The statements that the server has been asked to keep, if it is to keep those that have values bound.
    prepared: Option<Vec<String>>,
    input: BytesMut,
    output: BytesMut,
    buffer: Box<[u8]>,
    /// Whether the answer to a query has been left partly read.
    is_busy: bool,
}

/// One row of an answer.
pub(crate) struct Row<'a> {
    pub cells: &'a [Option<&'a str>],
    /// The OID of each cell's type.
    pub types: &'a [u32],
}

type Visit<'a> = &'a mut dyn FnMut(Row<'_>) -> Result<()>;

impl Client {
    pub(super) fn new(stream: Box<dyn Stream>, host: &Host, request: Option<&Request>) -> Client {
        Client {
            stream,
            host: host.clone(),
            request: request.cloned(),
            patience: Duration::MAX,
            silent_since: Instant::now(),
            prepared: None,
            input: BytesMut::new(),
            output: BytesMut::new(),
            buffer: vec![0; 1 << 16].into(),
            is_busy: true,
        }
    }

    /// Has the server plan each statement only once, for a connection that runs the same few again and again.
    pub fn keep_statements(&mut self) -> Result<()> {
        self.prepared = Some(Vec::new());
        self.execute("set plan_cache_mode = force_generic_plan")
    }

    /// Returns the name for a statement, and whether the server has yet to be sent it.
    fn name_statement(&mut self, sql: &str) -> (String, bool) {
        let Some(prepared) = &mut self.prepared else { return (String::new(), true) };
        if let Some(at) = prepared.iter().position(|known| known == sql) {
            return (at.to_string(), false);
        }
        prepared.push(sql.into());
        ((prepared.len() - 1).to_string(), true)
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        self.output.clear();
        write(&mut self.output).map_err(Error::new)?;
        self.stream.write_all(&self.output)?;
        Ok(self.stream.flush()?)
    }

    /// Returns the next message's tag and body, or `None` if none comes for a moment. It fails if the message
    /// is an error.
    pub fn receive(&mut self) -> Result<Option<(u8, BytesMut)>> {
        loop {
            match self.take_message()? {
                Some((b'E', body)) => return Err(Report::read(&body)?.into()),
                Some((b'N', body)) => self.handle_notice(Report::read(&body)?)?,
                // A setting's new value.
                Some((b'S', _)) => {}
                Some(message) => return Ok(Some(message)),
                None if self.read_more()? => {}
                None => return Ok(None),
            }
        }
    }

    /// Splits a message off the input, if a whole one has come.
    fn take_message(&mut self) -> Result<Option<(u8, BytesMut)>> {
        // A message starts with a tag and a length, which counts its own four bytes.
        let [tag, a, b, c, d, ..] = self.input[..] else { return Ok(None) };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4).ok_or_else(Error::garbled)?;
        if self.input.len() - 5 < length {
            return Ok(None);
        }
        self.input.advance(5);
        Ok(Some((tag, self.input.split_to(length))))
    }

    /// Reads from the socket, and returns whether anything came.
    fn read_more(&mut self) -> Result<bool> {
        if self.request.as_ref().is_some_and(Request::is_stopped) {
            return Err(Error::new("it was stopped"));
        }
        let is_silence =
            |kind| matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted);
        match self.stream.read(&mut self.buffer) {
            Ok(0) => Err(Error::lost("the server closed the connection")),
            Ok(length) => {
                self.input.extend_from_slice(&self.buffer[..length]);
                self.silent_since = Instant::now();
                Ok(true)
            }
            Err(error) if !is_silence(error.kind()) => Err(error.into()),
            Err(_) if self.silent_since.elapsed() > self.patience => {
                Err(Error::lost("the server does not answer"))
            }
            Err(_) => Ok(false),
        }
    }

    fn handle_notice(&self, notice: Report) -> Result<()> {
        if notice.severity != "WARNING" {
            return Ok(());
        }
        // From version 18, replication only warns of a missing publication, and leaves its changes out.
        if notice.routine == "LoadPublications" {
            return Err(Error::Server(Error::UNDEFINED_OBJECT.into(), notice.message));
        }
        if let Some(request) = &self.request {
            request.warn(Error::from(notice));
        }
        Ok(())
    }

    pub(super) fn wait(&mut self) -> Result<(u8, BytesMut)> {
        loop {
            if let Some(message) = self.receive()? {
                return Ok(message);
            }
        }
    }

    /// Reads an answer, until the server is ready for more or starts to replicate.
    fn answer(&mut self, visit: Visit<'_>) -> Result<()> {
        let mut types = Vec::new();
        while self.is_busy {
            match self.wait()? {
                (b'T', body) => types = column_types(&body)?,
                (b'D', body) => {
                    let mut wire = Wire(&body);
                    let mut cells = Vec::new();
                    for _ in 0..wire.u16()? {
                        cells.push(wire.cell()?);
                    }
                    visit(Row { cells: &cells, types: &types })?;
                }
                (b'Z' | b'W', _) => self.is_busy = false,
                _ => {}
            }
        }
        Ok(())
    }

    /// Sends some SQL, or one statement with values bound to it, and does not wait for the answer.
    pub fn submit(&mut self, sql: &str, values: &[&str]) -> Result<()> {
        // What is left of the last answer is of no more use, even if it is a refusal that the connection outlives.
        let mut refusal = None;
        while let Err(error) = self.answer(&mut |_| Ok(())) {
            match error {
                Error::Server(..) => refusal = Some(error),
                _ => return Err(refusal.unwrap_or(error)),
            }
        }
        if values.is_empty() {
            self.send(|out| frontend::query(sql, out))?;
        } else {
            self.send_bound(sql, values)?;
        }
        self.is_busy = true;
        self.silent_since = Instant::now();
        Ok(())
    }

    fn send_bound(&mut self, sql: &str, values: &[&str]) -> Result<()> {
        let (name, is_new) = self.name_statement(sql);
        let write = |value: &&str, out: &mut BytesMut| {
            out.extend_from_slice(value.as_bytes());
            Ok(IsNull::No)
        };
        self.send(|out| {
            if is_new {
                frontend::parse(&name, sql, [], out)?;
            }
            frontend::bind("", &name, [], values, write, [], out)
                .map_err(|_| io::Error::other("a query has too many values"))?;
            frontend::describe(b'P', "", out)?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })
    }

    /// Runs some SQL, or one statement with values bound to it, and visits its rows.
    pub fn query(&mut self, sql: &str, values: &[&str], visit: Visit<'_>) -> Result<()> {
        self.submit(sql, values)?;
        self.answer(visit)
    }

    /// Ends replication, so that the connection takes queries again.
    pub fn end_replication(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.is_busy = true;
        self.answer(&mut |_| Ok(()))
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql, &[], &mut |_| Ok(()))
    }

    /// Runs a query, and returns the first `N` cells of each row. A null is empty text.
    pub fn rows<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<Vec<[String; N]>> {
        let mut rows = Vec::new();
        self.query(sql, values, &mut |row| {
            let cells = row.cells.first_chunk::<N>().ok_or_else(Error::garbled)?;
            rows.push(cells.map(|cell| cell.unwrap_or_default().into()));
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn row<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<[String; N]> {
        self.rows(sql, values)?.pop().ok_or_else(Error::garbled)
    }

    /// Whether a condition in SQL is true.
    pub fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(self.row(&format!("select {condition}"), &[])? == ["t"])
    }

    /// Runs a query whose rows are one JSON value each.
    pub fn json<T: DeserializeOwned>(&mut self, sql: &str, values: &[&str]) -> Result<Vec<T>> {
        let rows = self.rows(sql, values)?;
        rows.iter().map(|[json]| serde_json::from_str(json).map_err(Error::new)).collect()
    }
}

/// Ends the session in good order, so that the server logs no lost connection.
impl Drop for Client {
    fn drop(&mut self) {
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

/// Reads a `RowDescription`.
fn column_types(body: &[u8]) -> Result<Vec<u32>> {
    let mut wire = Wire(body);
    let mut types = Vec::new();
    for _ in 0..wire.u16()? {
        let _name = wire.name()?;
        let _table_and_column: [u8; 6] = wire.bytes()?;
        types.push(wire.u32()?);
        let _size_modifier_and_format: [u8; 8] = wire.bytes()?;
    }
    Ok(types)
}

/// An error or a notice from the server.
#[derive(Default)]
struct Report {
    severity: String,
    state: String,
    message: String,
    routine: String,
}

impl Report {
    fn read(body: &[u8]) -> Result<Report> {
        let mut wire = Wire(body);
        let mut report = Report::default();
        loop {
            match wire.u8()? {
                0 => return Ok(report),
                b'V' => report.severity = wire.name()?,
                b'C' => report.state = wire.name()?,
                b'M' => report.message = wire.name()?,
                b'R' => report.routine = wire.name()?,
                _ => _ = wire.name()?,
            }
        }
    }
}

impl From<Report> for Error {
    fn from(report: Report) -> Error {
        Error::Server(report.state, report.message)
    }
}
