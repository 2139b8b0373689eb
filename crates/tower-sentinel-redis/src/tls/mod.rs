//! TLS for `rediss://`. The client's own would install a rustls provider for the whole process, or
//! panic for want of one, so we make the stream and hand it over.

mod authorities;
mod cluster;
mod connection;
mod provider;

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

pub(crate) use self::authorities::authorities_in;
pub(crate) use self::cluster::open_cluster;
pub(crate) use self::connection::TlsConnection;
pub(crate) use self::provider::provider;

/// Reads the authorities anew, so that a reconnection picks up renewed ones.
pub(crate) fn connector(ca_file: Option<&str>) -> io::Result<TlsConnector> {
    let authorities = ca_file.map_or_else(authorities::system_authorities, authorities_in)?;
    let config = ClientConfig::builder_with_provider(provider()?)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(authorities)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
