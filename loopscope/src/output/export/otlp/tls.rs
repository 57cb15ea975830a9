//! The certificates for an `https` endpoint, read and checked once at the start.

use std::fs;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::settings::{Endpoint, File};
use crate::failure::Failure;
use crate::text;

pub fn configure(endpoint: &Endpoint) -> Result<TlsConfig, Failure> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.clone());
    if endpoint.url.scheme_str() != Some("https") {
        return Ok(config.build());
    }
    let roots = match &endpoint.certificate {
        Some(file) => authorities(&certificates(file)?)
            .ok_or_else(|| unusable(file, "has no valid certificate"))?,
        None => hosts_authorities()?,
    };
    let client = endpoint.client.as_ref().map(|(chain, key)| client(chain, key, &provider));
    Ok(config.root_certs(roots).client_cert(client.transpose()?).build())
}

fn hosts_authorities() -> Result<RootCerts, Failure> {
    let found = rustls_native_certs::load_native_certs();
    authorities(&found.certs).ok_or_else(|| {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        Failure::Usage(format!(
            "this host has no certificate authorities to check the collector by{cause}: install \
             ca-certificates, mend or unset SSL_CERT_FILE and SSL_CERT_DIR, or set \
             OTEL_EXPORTER_OTLP_CERTIFICATE"
        ))
    })
}

/// `None` if none of them is valid.
fn authorities(all: &[CertificateDer]) -> Option<RootCerts> {
    let (valid, _) = RootCertStore::empty().add_parsable_certificates(all.iter().cloned());
    (valid > 0).then(|| RootCerts::new_with_certs(&for_ureq(all)))
}

/// ureq would panic in its first request on a key that does not fit the certificate.
fn client(chain: &File, key: &File, provider: &CryptoProvider) -> Result<ClientCert, Failure> {
    let (certificates, pem) = (certificates(chain)?, read(key)?);
    let parsed = PrivateKeyDer::from_pem_slice(&pem).ok().zip(PrivateKey::from_pem(&pem).ok());
    let (der, private) = parsed.ok_or_else(|| unusable(key, "has no unencrypted key in PEM"))?;
    CertifiedKey::from_der(certificates.clone(), der, provider)
        .map_err(|error| unusable(key, &format!("does not fit {} ({error})", chain.variable)))?;
    Ok(ClientCert::new_with_certs(&for_ureq(&certificates), private))
}

fn certificates(file: &File) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(file, "has no certificate in PEM"))
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

fn read(file: &File) -> Result<Vec<u8>, Failure> {
    let bytes = fs::read(&file.path)
        .map_err(|error| unusable(file, &format!("cannot be read: {error}")))?;
    Ok(text::decode(&bytes).text.as_bytes().into())
}

/// Leaves the path out, as a key is sometimes pasted in its place.
fn unusable(file: &File, why: &str) -> Failure {
    Failure::Usage(format!("the file that {} names {why}", file.variable))
}
