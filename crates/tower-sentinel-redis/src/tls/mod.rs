//! TLS for `rediss://`. The client's own would install a rustls provider for the whole process, or
//! panic for want of one, so we make the stream and hand it over.

mod authorities;
mod identity;
mod provider;

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tower_sentinel_core::rule::Cluster;

pub(crate) use self::authorities::authorities_in;
pub(crate) use self::provider::provider;

/// Reads the files anew, so that a reconnection picks up renewed ones.
pub(crate) fn connector(settings: &Cluster) -> io::Result<TlsConnector> {
    let ca_file = settings.ca_file.as_deref();
    let config = ClientConfig::builder_with_provider(provider()?)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(
            ca_file.map_or_else(authorities::system_authorities, authorities_in)?,
        );
    let Some(cert_file) = &settings.cert_file else {
        return Ok(Arc::new(config.with_no_client_auth()).into());
    };
    let (chain, key) = identity::read(cert_file, settings.key_file.as_ref().unwrap_or(cert_file))?;
    Ok(Arc::new(config.with_client_auth_cert(chain, key).map_err(io::Error::other)?).into())
}
