//! Reading a Redis URL.

use redis::{ConnectionInfo, IntoConnectionInfo};

pub(crate) struct Address {
    /// Says plain TCP even for `rediss://`, which the client refuses without a TLS feature.
    pub(crate) info: ConnectionInfo,
    pub(crate) is_tls: bool,
}

impl Address {
    /// Gives no reason, since one might quote the password.
    pub(crate) fn parse(url: &str) -> Option<Self> {
        let mut url = redis::parse_redis_url(url)?;
        let is_tls = matches!(url.scheme(), "rediss" | "valkeys");
        if is_tls {
            // Other clients take `#insecure`. We always verify, and must not seem to accept it.
            if url.fragment().is_some() {
                return None;
            }
            url.set_scheme("redis").ok()?;
        }
        Some(Self { info: url.into_connection_info().ok()?, is_tls })
    }
}
