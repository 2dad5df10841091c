//! Reaches a server, with TLS as `sslmode` asks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned,
};

use super::address::{Address, Security};
use super::error::{Error, Result};

/// A read gives up after this long, so that its caller can see to other things.
const BEAT: Duration = Duration::from_millis(100);

pub(super) trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

pub(super) fn connect(address: &Address) -> Result<Box<dyn Socket>> {
    let Address { host, port, security, .. } = address;
    let unreachable =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot reach {host}, port {port}: {error}"));
    #[cfg(unix)]
    if host.starts_with('/') {
        let socket = std::os::unix::net::UnixStream::connect(format!("{host}/.s.PGSQL.{port}"))
            .map_err(unreachable)?;
        socket.set_read_timeout(Some(BEAT))?;
        return Ok(Box::new(socket));
    }
    let patience = Duration::from_secs(address.timeout_seconds);
    let mut attempt = Err(ErrorKind::NotFound.into());
    for place in (&**host, *port).to_socket_addrs().map_err(unreachable)? {
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&place, patience));
    }
    let mut socket = attempt.map_err(unreachable)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(patience))?;
    socket.set_write_timeout(Some(patience))?;

    let mut answer = *b"N";
    if *security > Security::Disable {
        let mut request = bytes::BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(unreachable)?;
    }
    let tls = match &answer {
        b"S" => Some(handshake(address, &mut socket)?),
        b"N" if *security <= Security::Prefer => None,
        b"N" => {
            return Err(Error::new("`sslmode` asks for TLS, which the server has not; set `ssl = on` there"));
        }
        _ => return Err(Error::garbled()),
    };
    socket.set_read_timeout(Some(BEAT))?;
    Ok(match tls {
        Some(tls) => Box::new(StreamOwned::new(tls, socket)),
        None => Box::new(socket),
    })
}

fn handshake(address: &Address, socket: &mut TcpStream) -> Result<ClientConnection> {
    let roots = match &address.root_certificates {
        _ if address.security < Security::VerifyCa => Vec::new(),
        None => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| Error::new(format!("cannot read `sslrootcert`: {error}")))?,
    };
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is a far larger C build")]
    let provider = Arc::new(ring::default_provider());
    let verifier = Verifier {
        security: address.security,
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        versions.map_err(Error::new)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let name = ServerName::try_from(address.host.clone()).map_err(Error::new)?;
    let mut tls = ClientConnection::new(Arc::new(config.with_no_client_auth()), name).map_err(Error::new)?;
    match tls.complete_io(socket) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err(Error::new(format!("TLS failed: {error}; `sslrootcert` names the certificates to trust")))
        }
        outcome => Ok(outcome.and(Ok(tls))?),
    }
}

/// Checks as much as libpq does in the same mode.
struct Verifier {
    security: Security,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl Verifier {
    /// A signature proves nothing if the certificate is not checked, and old certificates cannot even be parsed.
    fn signed(
        &self,
        verify: impl FnOnce() -> Verdict<HandshakeSignatureValid>,
    ) -> Verdict<HandshakeSignatureValid> {
        if self.security < Security::VerifyCa { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.security >= Security::VerifyCa {
            let (parsed, mut anchors) = (ParsedCertificate::try_from(certificate)?, RootCertStore::empty());
            // A server that signed its own is trusted by that very certificate.
            if !self.roots.contains(certificate) {
                anchors.add_parsable_certificates(self.roots.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &anchors,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.security == Security::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signed(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signed(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}
