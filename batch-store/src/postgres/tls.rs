//! libpq's `sslmode` and certificate options, in rustls's terms.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::UrlError;

pub struct Tls {
    pub mode: Option<String>,
    pub root: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

impl Tls {
    pub fn resolve(self) -> Result<(SslMode, ClientConfig), UrlError> {
        let system = self.root.as_deref() == Some("system");
        let name = self.mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" });
        let mode = match name {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(UrlError(format!("`sslmode` is one of {modes}")));
            }
        };
        let usual = env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let file = self.root.map(PathBuf::from).or(usual.filter(|file| file.exists()));
        let roots = match (name, file.filter(|_| !system)) {
            ("disable", _) => None,
            (_, Some(file)) => Some(certificates(&file)?),
            ("verify-full", None) => Some(rustls_native_certs::load_native_certs().certs),
            // Anybody can get a certificate from a public authority, for a name of their own.
            (_, None) if system || name == "verify-ca" => {
                return Err(UrlError(format!("sslmode={name} needs a file as `sslrootcert`")));
            }
            (_, None) => None,
        };
        #[allow(
            deprecated,
            reason = "aws-lc adds post-quantum key exchange, at many times the build"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: roots.map(|roots| {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots);
                store
            }),
            checks_name: name == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let unusable = |error: Error| UrlError(error.to_string());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (self.certificate, self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(&key)
                    .map_err(|error| UrlError(format!("cannot read {key}: {error}")))?;
                let chain = certificates(Path::new(&certificate))?;
                builder.with_client_auth_cert(chain, key).map_err(unusable)?
            }
            _ => return Err(UrlError("`sslcert` and `sslkey` go together".into())),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((mode, config))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, UrlError> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| UrlError(format!("cannot read {}: {error}", file.display())))
}

/// Checks as much of a certificate as the mode asks for. The handshake is always checked.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            if self.checks_name {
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
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
