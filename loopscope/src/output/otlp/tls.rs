//! The certificates for an `https` endpoint, read and checked once at the start.

use std::sync::Arc;
use std::{env, fs};

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::settings::{Endpoint, File};
use crate::failure::Failure;
use crate::text;

/// Where distributions keep the authorities that the host trusts.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn configure(endpoint: &Endpoint) -> Result<TlsConfig, Failure> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.clone());
    if endpoint.url.scheme_str() != Some("https") {
        return Ok(config.build());
    }
    let roots = match &endpoint.certificate {
        Some(file) => authorities(file)?,
        None => authorities(&hosts_bundle()?)?,
    };
    let client = endpoint.client.as_ref().map(|(chain, key)| client(chain, key, &provider));
    Ok(config.root_certs(roots).client_cert(client.transpose()?).build())
}

fn hosts_bundle() -> Result<File, Failure> {
    let usual = || BUNDLES.into_iter().find(|path| fs::metadata(path).is_ok()).map(Into::into);
    let path = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).or_else(usual);
    path.map(|path| File { variable: "SSL_CERT_FILE".into(), path: path.into() }).ok_or_else(|| {
        Failure::Usage(
            "this host has no certificate authorities to check the collector by: install \
             ca-certificates, or set OTEL_EXPORTER_OTLP_CERTIFICATE"
                .into(),
        )
    })
}

fn authorities(file: &File) -> Result<RootCerts, Failure> {
    let all = certificates(file)?;
    match RootCertStore::empty().add_parsable_certificates(all.iter().cloned()) {
        (0, _) => Err(unusable(file, "has no valid certificate")),
        _ => Ok(RootCerts::new_with_certs(&for_ureq(&all))),
    }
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
