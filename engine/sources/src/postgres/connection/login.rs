//! Tries an address's hosts in turn, and logs in.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use tallyflow::source::Request;

use super::address::{Address, Host, Target};
use super::client::Client;
use super::{socket, tls};
use crate::postgres::error::{Error, Result};
use crate::postgres::wire::Wire;

/// These fix how values are written, in queries and in replication alike.
const FORMATS: &str = "set datestyle = 'ISO'; set timezone = 'UTC'; set intervalstyle = 'postgres'; \
                       set extra_float_digits = 3; set bytea_output = 'hex'; set standard_conforming_strings = on";

// What a server's authentication message says.
const ACCEPTED: u32 = 0;
const WANTS_PASSWORD: u32 = 3;
const WANTS_MD5: u32 = 5;
const WANTS_SASL: u32 = 10;
const SASL_CONTINUES: u32 = 11;
const SASL_ENDS: u32 = 12;

impl Client {
    /// Connects to the first host that will do.
    pub fn connect(address: &Address, request: &Request) -> Result<Client> {
        Client::open(address, false, Some(request))
    }

    /// Connects for the commands of replication as well as SQL. Such a connection takes no bound values.
    pub fn connect_to_replicate(address: &Address, request: &Request) -> Result<Client> {
        Client::open(address, true, Some(request))
    }

    /// Connects for brief work that must be done even though the source has been stopped.
    pub fn connect_to_finish(address: &Address) -> Result<Client> {
        let mut client = Client::open(address, false, None)?;
        client.patience = address.timeout;
        Ok(client)
    }

    fn open(address: &Address, replicates: bool, request: Option<&Request>) -> Result<Client> {
        let mut failure = None::<Error>;
        let mut second_best = None;
        for host in address.candidates() {
            let attempt = Client::reach(address, &host, replicates, request)
                .and_then(|mut client| Ok((client.matches_target(address.target)?, client)));
            let error = match attempt {
                Ok((true, client)) => return Ok(client),
                Ok((false, client)) if address.target == Target::PreferStandby => {
                    second_best.get_or_insert(client);
                    continue;
                }
                // It may be promoted yet, so this is like a host that is away.
                Ok((false, _)) => Error::lost(format!(
                    "{}, port {}, is not what `target_session_attrs` asks for",
                    host.name, host.port
                )),
                Err(error) => error,
            };
            failure = Some(match failure {
                Some(earlier) => earlier.and(error),
                None => error,
            });
        }
        second_best.ok_or_else(|| failure.expect("an address has a host"))
    }

    /// Logs in to one host. If that refuses, `sslmode` may allow another attempt, with or without TLS.
    fn reach(address: &Address, host: &Host, replicates: bool, request: Option<&Request>) -> Result<Client> {
        let mut first_refusal = None;
        for wants_tls in address.tls.attempts() {
            let refusal = match socket::connect(address, host, *wants_tls) {
                Ok(socket) => {
                    let is_last_way = host.is_socket() || (*wants_tls && socket.certificate.is_none());
                    let mut client = Client::new(socket.stream, host, request);
                    match client.start(address, replicates, socket.certificate.as_deref()) {
                        Ok(()) => return Ok(client),
                        // This state is that of a connection which `pg_hba.conf` does not let in.
                        Err(error) if error.has_state("28000") && !is_last_way => error,
                        Err(error) => return Err(error),
                    }
                }
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => error,
            };
            first_refusal.get_or_insert(refusal);
        }
        Err(first_refusal.expect("there is an attempt"))
    }

    fn start(&mut self, address: &Address, replicates: bool, certificate: Option<&[u8]>) -> Result<()> {
        let parameters = [
            ("user", &*address.user),
            ("database", &address.database),
            ("application_name", &address.application),
            ("client_encoding", "UTF8"),
            ("options", &address.options),
            ("replication", if replicates { "database" } else { "" }),
        ];
        let parameters = parameters.into_iter().filter(|(_, value)| !value.is_empty());
        self.patience = address.timeout;
        self.send(|out| frontend::startup_message(parameters, out))?;
        self.log_in(address, certificate)?;
        self.execute(FORMATS)?;
        self.patience = std::time::Duration::MAX;
        Ok(())
    }

    fn log_in(&mut self, address: &Address, certificate: Option<&[u8]>) -> Result<()> {
        let host = self.host.clone();
        let password = || address.password(&host).map_err(Error::new);
        let (code, details) = self.next_auth_message()?;
        match code {
            ACCEPTED => return address.methods.require("none", false),
            WANTS_PASSWORD => {
                address.methods.require("password", false)?;
                let password = password()?;
                self.send(|out| frontend::password_message(password.as_bytes(), out))?;
            }
            WANTS_MD5 => {
                address.methods.require("md5", false)?;
                let hash = md5_hash(address.user.as_bytes(), password()?.as_bytes(), Wire(&details).bytes()?);
                self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
            }
            WANTS_SASL if offers(&details, SCRAM_SHA_256) => {
                let end_point =
                    certificate.filter(|_| address.methods.binds != Some(false)).and_then(tls::end_point);
                let (mechanism, binding) = match end_point {
                    Some(hash) if offers(&details, SCRAM_SHA_256_PLUS) => {
                        (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                address.methods.require("scram-sha-256", mechanism == SCRAM_SHA_256_PLUS)?;
                let mut scram = ScramSha256::new(password()?.as_bytes(), binding);
                self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
                scram.update(&self.expect_auth_message(SASL_CONTINUES)?).map_err(Error::new)?;
                self.send(|out| frontend::sasl_response(scram.message(), out))?;
                scram.finish(&self.expect_auth_message(SASL_ENDS)?).map_err(Error::new)?;
            }
            _ => {
                return Err(Error::new(
                    "the server wants a way of logging in other than a password or a certificate",
                ));
            }
        }
        self.expect_auth_message(ACCEPTED).map(drop)
    }

    /// Reads the next authentication message, and returns its code and the rest of it.
    fn next_auth_message(&mut self) -> Result<(u32, Vec<u8>)> {
        let (b'R', body) = self.wait()? else { return Err(Error::garbled()) };
        let mut wire = Wire(&body);
        Ok((wire.u32()?, wire.0.into()))
    }

    fn expect_auth_message(&mut self, expected: u32) -> Result<Vec<u8>> {
        let (code, details) = self.next_auth_message()?;
        if code == expected { Ok(details) } else { Err(Error::garbled()) }
    }

    fn matches_target(&mut self, target: Target) -> Result<bool> {
        let condition = match target {
            Target::Any => return Ok(true),
            Target::ReadWrite => "not current_setting('transaction_read_only')::bool",
            Target::ReadOnly => "current_setting('transaction_read_only')::bool",
            Target::Primary => "not pg_is_in_recovery()",
            Target::Standby | Target::PreferStandby => "pg_is_in_recovery()",
        };
        self.holds(condition)
    }
}

/// Whether a list of SASL mechanisms has this one.
fn offers(mechanisms: &[u8], wanted: &str) -> bool {
    mechanisms.split(|byte| *byte == 0).any(|name| name == wanted.as_bytes())
}
