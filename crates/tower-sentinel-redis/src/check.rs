//! Finding mistakes in the `[cluster]` section at load, before they become an outage.

use tower_sentinel_core::rule::{Cluster, Invalid, RedisUrls};

use crate::address::Address;
use crate::tls;

/// Checks the settings without connecting. Messages never quote a URL.
pub fn check(urls: &RedisUrls, settings: &Cluster, offline: bool) -> Result<(), Invalid> {
    let invalid = |field: &str, message: String| Invalid {
        rule: None,
        field: vec!["cluster".to_owned(), field.to_owned()],
        message,
    };
    for url in urls.expose() {
        let address = Address::parse(url).ok_or_else(|| {
            let whose = if settings.redis.is_some() { "is" } else { "$SENTINEL_REDIS_URL is" };
            invalid("redis", format!("{whose} not a URL like redis://[user:password@]host:6379; percent-encode any / # ? in the password"))
        })?;
        let files = [("ca_file", &settings.ca_file), ("cert_file", &settings.cert_file)];
        if let Some((field, _)) = files.iter().find(|(_, file)| file.is_some() && !address.is_tls) {
            return Err(invalid(field, "is for TLS; write rediss:// in the URL".to_owned()));
        }
        if address.is_tls && !offline {
            tls::provider().map_err(|error| invalid("redis", error.to_string()))?;
        }
    }
    if let (Some(path), false) = (&settings.ca_file, offline) {
        tls::authorities_in(path).map_err(|error| invalid("ca_file", error.to_string()))?;
    }
    if settings.cert_file.is_some() && !offline {
        tls::connector(settings).map_err(|error| invalid("cert_file", error.to_string()))?;
    }
    Ok(())
}
