//! Whose certificates to trust.

use std::io;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

pub(crate) fn authorities_in(path: &str) -> io::Result<RootCertStore> {
    let (pem, mut store) = (std::fs::read(path)?, RootCertStore::empty());
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        // The parser's own message can quote the file, which may hold a private key.
        certificate
            .ok()
            .and_then(|certificate| store.add(certificate).ok())
            .ok_or_else(|| io::Error::other("the file holds a damaged certificate"))?;
    }
    if store.is_empty() {
        return Err(io::Error::other("the file holds no PEM certificate"));
    }
    Ok(store)
}

/// One bad certificate in the system's store is no reason to distrust the rest.
pub(super) fn system_authorities() -> io::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if store.is_empty() {
        return Err(io::Error::other(
            "the system has no certificate authorities; install them, or set ca_file",
        ));
    }
    Ok(store)
}
