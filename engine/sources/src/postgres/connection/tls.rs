//! TLS, with as much checked as libpq checks in the same `sslmode`.

use std::fmt::Display;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

use super::settings::Settings;
use crate::postgres::error::{Error, Result};

/// The values of `sslmode`, from the laxest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// An address's settings for TLS.
#[derive(Clone)]
pub(super) struct Tls {
    mode: Mode,
    /// The certificates to trust, unless they are the system's.
    roots: Option<PathBuf>,
    revocations: Vec<PathBuf>,
    /// The client's certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    /// The least and the greatest minor version of TLS 1.
    versions: (u8, u8),
    sends_name: bool,
    /// Whether the handshake starts at once, without asking the server first.
    is_direct: bool,
    /// Whether the login must be bound to the server's certificate.
    is_bound: bool,
}

impl Tls {
    pub fn read(settings: &Settings) -> std::result::Result<Tls, String> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let roots = settings.file("sslrootcert", ".postgresql/root.crt");
        let trusts_system = settings.text("sslrootcert") == Some("system");
        let mode = match settings.choice("sslmode", &modes)? {
            Some(Mode::Require) if roots.is_some() => Mode::VerifyCa,
            Some(mode) => mode,
            None if trusts_system => Mode::VerifyFull,
            None if settings.text("requiressl") == Some("1") => Mode::Require,
            None => Mode::Prefer,
        };

        let mut revocations = Vec::from_iter(settings.file("sslcrl", ".postgresql/root.crl"));
        if let Some(folder) = settings.text("sslcrldir") {
            let entries =
                std::fs::read_dir(folder).map_err(|error| format!("cannot read `sslcrldir`: {error}"))?;
            revocations.extend(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()));
        }

        let uses = [("disable", Some(false)), ("allow", None), ("require", Some(true))];
        let must_identify = settings.choice("sslcertmode", &uses)?.flatten();
        let identity =
            match settings.file("sslcert", ".postgresql/postgresql.crt").filter(|path| path.exists()) {
                _ if must_identify == Some(false) => None,
                Some(certificate) => {
                    let key = settings.file("sslkey", ".postgresql/postgresql.key");
                    Some((certificate, key.ok_or("the client's certificate needs an `sslkey`")?))
                }
                None if must_identify == Some(true) => {
                    return Err("`sslcertmode=require` needs an `sslcert`".into());
                }
                None => None,
            };

        let versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
        let least = settings.choice("ssl_min_protocol_version", &versions)?.unwrap_or(2);
        let greatest = settings.choice("ssl_max_protocol_version", &versions)?.unwrap_or(3);
        let is_direct =
            settings.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        if is_direct && mode < Mode::Require {
            return Err("`sslnegotiation=direct` needs `sslmode=require`, or a stricter one".into());
        }
        Ok(Tls {
            mode,
            roots: roots.filter(|_| !trusts_system),
            revocations,
            identity,
            versions: (least, greatest),
            sends_name: settings.text("sslsni") != Some("0"),
            is_direct,
            is_bound: settings
                .text("channel_binding")
                .is_some_and(|word| word.eq_ignore_ascii_case("require")),
        })
    }

    /// Whether to ask for TLS, in each attempt to connect to a host.
    pub fn attempts(&self) -> &'static [bool] {
        match self.mode {
            Mode::Disable => &[false],
            Mode::Allow => &[false, true],
            Mode::Prefer => &[true, false],
            _ => &[true],
        }
    }

    /// Makes the handshake, unless the server has no TLS and the mode allows that.
    pub fn negotiate(&self, host: &str, stream: &mut TcpStream) -> Result<Option<ClientConnection>> {
        if !self.is_direct {
            let mut request = bytes::BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            stream.write_all(&request)?;
            let mut answer = [0];
            stream.read_exact(&mut answer)?;
            match &answer {
                b"S" => {}
                b"N" if self.mode < Mode::Require => return Ok(None),
                b"N" => {
                    return Err(Error::new(
                        "`sslmode` asks for TLS, which the server has not; set `ssl = on` there",
                    ));
                }
                _ => return Err(Error::garbled()),
            }
        }
        let name = ServerName::try_from(host.to_owned()).map_err(Error::new)?;
        let mut tls = ClientConnection::new(Arc::new(self.config()?), name).map_err(Error::new)?;
        match tls.complete_io(stream) {
            Ok(_) => Ok(Some(tls)),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(Error::new(format!("TLS failed: {error}; `sslrootcert` names the certificates to trust")))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "the provider with post-quantum key exchange is a far larger C build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let (least, greatest) = self.versions;
        let known = [(2, &rustls::version::TLS12), (3, &rustls::version::TLS13)];
        let allowed = known.into_iter().filter(|(minor, _)| (least..=greatest).contains(minor));
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&Vec::from_iter(allowed.map(|(_, version)| version)))
            .map_err(|_| Error::new("the address allows neither TLSv1.2 nor TLSv1.3"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier(&provider)?));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = provider.key_provider.load_private_key(read_key(key)?);
                // This way takes a certificate of version 1 too, as `openssl x509 -req` makes.
                let identity =
                    CertifiedKey::new(read_pem(certificate, "sslcert")?, key.map_err(unreadable("sslkey"))?);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn verifier(&self, provider: &Arc<CryptoProvider>) -> Result<Verifier> {
        let mut verifier = Verifier {
            mode: self.mode,
            checks_signatures: self.mode >= Mode::VerifyCa || self.is_bound,
            roots: Vec::new(),
            revocations: Vec::new(),
            provider: Arc::clone(provider),
        };
        if self.mode >= Mode::VerifyCa {
            verifier.roots = match &self.roots {
                Some(path) => read_pem(path, "sslrootcert")?,
                None => rustls_native_certs::load_native_certs().certs,
            };
            for path in &self.revocations {
                verifier.revocations.extend(read_pem(path, "sslcrl")?);
            }
        }
        Ok(verifier)
    }
}

fn unreadable<E: Display>(key: &str) -> impl Fn(E) -> Error {
    move |error| Error::new(format!("cannot read `{key}`: {error}"))
}

fn read_pem<T: PemObject>(path: &Path, key: &str) -> Result<Vec<T>> {
    T::pem_file_iter(path).and_then(Iterator::collect).map_err(unreadable(key))
}

/// Reads a key in PEM or in DER.
fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes = std::fs::read(path).map_err(unreadable("sslkey"))?;
    if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") {
        return Err(Error::new(
            "`sslkey` is encrypted, which is not supported; `openssl pkey` makes a plain copy",
        ));
    }
    PrivateKeyDer::from_pem_slice(&bytes)
        .or_else(|_| PrivateKeyDer::try_from(bytes))
        .map_err(unreadable("sslkey"))
}

#[derive(Debug)]
struct Verifier {
    mode: Mode,
    /// A signature proves nothing unless the certificate is checked, or the login is bound to it.
    checks_signatures: bool,
    roots: Vec<CertificateDer<'static>>,
    revocations: Vec<CertificateRevocationListDer<'static>>,
    provider: Arc<CryptoProvider>,
}

type TlsResult<T> = std::result::Result<T, rustls::Error>;

fn decode(certificate: &[u8]) -> TlsResult<Certificate> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?)
}

/// Checks the host against the certificate's alternative names or, if it has none, its common name.
fn verify_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> TlsResult<()> {
    let decoded = decode(certificate)?;
    let contents = decoded.tbs_certificate();
    if !matches!(contents.get_extension::<SubjectAltName>(), Ok(None)) {
        return rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, host);
    }
    let name = contents.subject().common_name().ok().flatten().ok_or(CertificateError::NotValidForName)?;
    let name = name.value();
    let host = host.to_str();
    let matches = match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => host.eq_ignore_ascii_case(&name),
    };
    if matches { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> TlsResult<ServerCertVerified> {
        // A server that signed its own certificate is trusted by that very one.
        if self.mode >= Mode::VerifyCa && !self.roots.contains(certificate) {
            let mut anchors = RootCertStore::empty();
            anchors.add_parsable_certificates(self.roots.iter().cloned());
            let verifier =
                WebPkiServerVerifier::builder_with_provider(anchors.into(), Arc::clone(&self.provider))
                    .with_crls(self.revocations.iter().cloned())
                    .build()
                    .map_err(|error| rustls::Error::General(error.to_string()))?;
            // It looks at the name last, and that is checked below by libpq's rules.
            match verifier.verify_server_cert(certificate, chain, name, ocsp, now) {
                Ok(_)
                | Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                    ..
                })) => {}
                Err(error) => return Err(error),
            }
        }
        if self.mode == Mode::VerifyFull {
            verify_name(certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        if !self.checks_signatures {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        if !self.checks_signatures {
            return Ok(HandshakeSignatureValid::assertion());
        }
        // Going by the bare key takes a certificate of version 1 too.
        let key = decode(certificate)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// The `tls-server-end-point` of RFC 5929: a certificate's hash, by the function that signed it but at least SHA-256.
pub(super) fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    use ring::digest::{SHA256, SHA384, SHA512, digest};

    const RSA: &str = "1.2.840.113549.1.1.";
    const ECDSA: &str = "1.2.840.10045.4.";
    let signed_with = decode(certificate).ok()?.signature_algorithm().oid.to_string();
    let function = match (signed_with.strip_prefix(RSA), signed_with.strip_prefix(ECDSA)) {
        (Some("4" | "5" | "11"), _) | (_, Some("1" | "3.2")) => &SHA256,
        (Some("12"), _) | (_, Some("3.3")) => &SHA384,
        (Some("13"), _) | (_, Some("3.4")) => &SHA512,
        _ => return None,
    };
    Some(digest(function, certificate).as_ref().into())
}
