//! OpenSSL behind the driver's traits for TLS.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::ErrorCode;
use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_openssl::SslStream;
use tokio_postgres::Socket;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};

use super::tls::{Mode, Tls, check_name};

/// OpenSSL's reason when the other side hangs up.
const UNEXPECTED_EOF: &str = "unexpected eof while reading";

#[derive(Clone)]
pub struct Handshake {
    pub tls: Arc<Tls>,
    pub host: Option<String>,
    /// Raised once the server has agreed to TLS.
    pub has_begun: Arc<AtomicBool>,
}

impl Handshake {
    async fn perform(self, socket: Socket) -> io::Result<Encrypted> {
        self.has_begun.store(true, Relaxed);
        let session = self.tls.session(self.host.as_deref()).map_err(refusal)?;
        // OpenSSL reads each record's header and body separately.
        let mut stream = SslStream::new(session, BufReader::new(socket))?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            let verdict = stream.ssl().verify_result();
            let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
            return Err(if self.tls.is_verifying() && verdict != X509VerifyResult::OK {
                refusal(format!("the certificate is not trusted: {verdict}; check `sslrootcert`"))
            } else if error.code() == ErrorCode::SSL && reason != Some(UNEXPECTED_EOF) {
                refusal(reason.map_or_else(|| error.to_string(), String::from))
            } else {
                io::Error::new(io::ErrorKind::ConnectionAborted, error.to_string())
            });
        }
        if self.tls.mode == Mode::VerifyFull {
            let host = self.host.ok_or_else(|| refusal("verify-full needs a `host` to check"))?;
            let certificate = stream.ssl().peer_certificate();
            let certificate =
                certificate.ok_or_else(|| refusal("the server has no certificate"))?;
            check_name(&certificate, &host).map_err(refusal)?;
        }
        Ok(Encrypted(stream))
    }
}

/// Of the kind that is not tried again.
fn refusal(why: impl Into<Box<dyn Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into().to_string())
}

impl MakeTlsConnect<Socket> for Handshake {
    type Stream = Encrypted;
    type TlsConnect = Self;
    type Error = Infallible;

    fn make_tls_connect(&mut self, _: &str) -> Result<Self, Infallible> {
        Ok(self.clone())
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = Encrypted;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Encrypted>> + Send>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(self.perform(socket))
    }
}

pub struct Encrypted(SslStream<BufReader<Socket>>);

impl TlsStream for Encrypted {
    /// RFC 5929: the certificate's hash, by its signature's function unless that is a weak one.
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.0.ssl().peer_certificate().and_then(|certificate| {
            let signature = certificate.signature_algorithm().object().nid();
            let function = signature.signature_algorithms()?.digest;
            let is_weak = [Nid::MD5, Nid::SHA1].contains(&function);
            let function = MessageDigest::from_nid(if is_weak { Nid::SHA256 } else { function })?;
            Some(certificate.digest(function).ok()?.to_vec())
        });
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl AsyncRead for Encrypted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
