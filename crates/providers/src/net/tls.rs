//! TLS: whom to trust, and the client's own certificate.

use super::NetConfig;
use anyhow::{Context, Result, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

pub fn settings(config: &NetConfig) -> Result<ClientConfig> {
    let named = config.ca_cert.as_deref().map(authorities).transpose()?.unwrap_or_default();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(Verifier { named, provider: provider.clone(), chains: OnceLock::new() });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut settings = match (&config.client_cert, &config.client_key) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => bail!("`client_key` under [network] needs `client_cert` beside it"),
        (Some(cert), key) => {
            let chain = read(cert, "client_cert")?;
            let key = key.as_deref().map_or_else(|| Ok(chain.clone()), |key| read(key, "client_key"))?;
            let identify = || {
                let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
                anyhow::Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?)
            };
            let cure = "it needs a PEM certificate, with an unencrypted key in the same file or in `client_key`";
            identify().with_context(|| format!("cannot use {}: {cure}", cert.display()))?
        }
    };
    settings.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(settings)
}

fn read(path: &Path, key: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}, the `{key}` under [network]", path.display()))
}

fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let is_usable = |found: &CertificateDer| RootCertStore::empty().add(found.clone()).is_ok();
    match CertificateDer::pem_slice_iter(&read(path, "ca_cert")?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() && found.iter().all(is_usable) => Ok(found),
        _ => bail!(
            "{} holds no certificate, or a damaged one; `ca_cert` needs a PEM file (BEGIN CERTIFICATE)",
            path.display()
        ),
    }
}

/// The usual checks, and one more way to pass them: the server shows the very certificate that `ca_cert` names.
///
/// `openssl req -x509` marks a certificate as an authority and names its host only in the subject. rustls refuses
/// both in a server's certificate, and curl accepts both. The dates, the host and the server's key are still checked.
#[derive(Debug)]
struct Verifier {
    named: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
    /// Loaded at the first handshake, as most runs make none.
    chains: OnceLock<Option<Arc<dyn ServerCertVerifier>>>,
}

impl Verifier {
    fn load_chains(&self) -> Option<Arc<dyn ServerCertVerifier>> {
        let (named, provider) = (self.named.clone(), self.provider.clone());
        if let Ok(system) = rustls_platform_verifier::Verifier::new_with_extra_roots(named.clone(), provider.clone()) {
            return Some(Arc::new(system));
        }
        // A slim container may have no system authorities at all.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(named);
        Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().ok()?)
    }
}

fn check_named(certificate: &CertificateDer, host: &ServerName, now: UnixTime) -> Result<(), Error> {
    let parsed = x509_cert::Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let fields = parsed.tbs_certificate();
    if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    match (fields.get_extension::<SubjectAltName>(), fields.subject().common_name()) {
        (Ok(None), Ok(Some(name))) if name.value().eq_ignore_ascii_case(&host.to_str()) => Ok(()),
        _ => verify_server_name(&ParsedCertificate::try_from(certificate)?, host),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.named.iter().any(|named| named == certificate) {
            return check_named(certificate, host, now).map(|()| ServerCertVerified::assertion());
        }
        let chains = self.chains.get_or_init(|| self.load_chains()).as_ref().ok_or(CertificateError::UnknownIssuer)?;
        chains.verify_server_cert(certificate, intermediates, host, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// From `openssl req -x509 -subj /CN=localhost -days 30`, on 26 December 2026.
    const PLAIN: &str = "-----BEGIN CERTIFICATE-----
MIIBfTCCASOgAwIBAgIUfJshUlDW8Es2m80C5vhXhaxR3oowCgYIKoZIzj0EAwIw
FDESMBAGA1UEAwwJbG9jYWxob3N0MB4XDTI2MTIyNjIxMTQ0N1oXDTI3MDEyNTIx
MTQ0N1owFDESMBAGA1UEAwwJbG9jYWxob3N0MFkwEwYHKoZIzj0CAQYIKoZIzj0D
AQcDQgAEpTKuVp44PQZMH+U2/VPXfbgXyxWsmKLQToQ+abXEXM2SYinPYc4cWikz
885iaWhjGGbGwgPghKgHa0CNNQqOyKNTMFEwHQYDVR0OBBYEFLdPfZ/hzcaK3rao
XZV0XsSCQYDZMB8GA1UdIwQYMBaAFLdPfZ/hzcaK3raoXZV0XsSCQYDZMA8GA1Ud
EwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSAAwRQIgTSUwDDTYVqf6/FWdL0X9keLD
WPe7oh/DVSr7LswegBgCIQDJZdJkunIqtnT2ZWsr8pGJvarchDbcuSNxmkFHkbDL
ZQ==
-----END CERTIFICATE-----";

    #[test]
    fn a_named_certificate_is_trusted_only_for_its_host_and_its_dates() {
        let certificate = CertificateDer::from_pem_slice(PLAIN.as_bytes()).unwrap();
        let check = |host: &str, year_day: u64| {
            const NEW_YEAR_2026: u64 = 1_767_225_600;
            let now = UnixTime::since_unix_epoch(Duration::from_secs(NEW_YEAR_2026 + year_day * 86_400));
            check_named(&certificate, &host.try_into().unwrap(), now)
        };
        assert_eq!(check("localhost", 370), Ok(()));
        assert_eq!(check("localhost", 300), Err(CertificateError::NotValidYet.into()));
        assert_eq!(check("localhost", 400), Err(CertificateError::Expired.into()));
        assert!(check("agent.example", 370).is_err());
    }
}
