//! The node's own certificate.

use std::io;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The parser's own messages are left out, since they can quote the key.
pub(super) fn read(
    cert_file: &str,
    key_file: &str,
) -> io::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let bytes = |path: &str| {
        std::fs::read(path).map_err(|error| io::Error::other(format!("{path}: {error}")))
    };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&bytes(cert_file)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| io::Error::other(format!("{cert_file} holds no PEM certificate")))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes(key_file)?).map_err(|_| {
        io::Error::other(format!(
            "{key_file} holds no unencrypted PEM private key; name its file in `key_file`"
        ))
    })?;
    Ok((chain, key))
}
