//! Reading a Redis URL.

use std::fmt;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

/// Two are equal if they name the same server. `Display` leaves out the password.
#[derive(Clone)]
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

    /// Another server of the same Redis. An empty host is this one's.
    pub(crate) fn beside(&self, host: &str, port: u16) -> Self {
        let host = match (host, self.info.addr()) {
            ("" | "?", ConnectionAddr::Tcp(own, _)) => own,
            _ => host,
        };
        Self {
            info: self.info.clone().set_addr(ConnectionAddr::Tcp(host.to_owned(), port)),
            ..*self
        }
    }

    pub(crate) fn with_settings(&self, settings: RedisConnectionInfo) -> Self {
        Self { info: self.info.clone().set_redis_settings(settings), ..*self }
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.info.addr() == other.info.addr()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.addr().fmt(f)
    }
}
