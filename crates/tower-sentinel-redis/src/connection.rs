//! Opening a connection to one Redis, or to a Redis Cluster if that is what answers.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo, RedisResult, TlsCertificates,
};
use tower_sentinel_core::rule::{Cluster, Invalid, RedisUrls};

/// Connecting takes several round trips, and no request waits for all of them.
const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// Checks the settings without connecting. Messages never quote a URL.
pub fn check(urls: &RedisUrls, settings: &Cluster, offline: bool) -> Result<(), Invalid> {
    let invalid = |field: &str, message: String| Invalid {
        rule: None,
        field: vec!["cluster".to_owned(), field.to_owned()],
        message,
    };
    for url in urls.expose() {
        let info = url.as_str().into_connection_info().map_err(|_| {
            let whose = if settings.redis.is_some() { "is" } else { "$SENTINEL_REDIS_URL is" };
            invalid("redis", format!("{whose} not a URL like redis://[user:password@]host:6379; percent-encode any / # ? in the password"))
        })?;
        if settings.ca_file.is_some() && !is_tls(&info) {
            return Err(invalid("ca_file", "is for TLS; write rediss:// in the URL".to_owned()));
        }
    }
    if offline {
        Ok(())
    } else {
        certificates(settings).map(drop).map_err(|error| invalid("ca_file", error.to_string()))
    }
}

fn is_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), ConnectionAddr::TcpTls { .. })
}

fn certificates(settings: &Cluster) -> std::io::Result<Option<TlsCertificates>> {
    let authorities = settings.ca_file.as_ref().map(std::fs::read).transpose()?;
    Ok(authorities.map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) }))
}

#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(crate) async fn open(url: &str, settings: &Cluster) -> Result<Self, String> {
        within(CONNECT_WITHIN.max(settings.patience()), Self::discover(url, settings)).await
    }

    async fn discover(url: &str, settings: &Cluster) -> RedisResult<Self> {
        let (info, certificates) = (url.into_connection_info()?, certificates(settings)?);
        if is_tls(&info) {
            // The client uses the process's provider. This fails if the program has chosen its own.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let client = match certificates.clone() {
            Some(certificates) => Client::build_with_tls(info.clone(), certificates)?,
            None => Client::open(info.clone())?,
        };
        // All timeouts are ours.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut single = client.get_multiplexed_async_connection_with_config(&config).await?;
        // Where INFO is not allowed, the heartbeat is the test of whether Redis can be used.
        let about: String =
            redis::cmd("INFO").arg("cluster").query_async(&mut single).await.unwrap_or_default();
        if !about.contains("cluster_enabled:1") {
            return Ok(Self::Single(single));
        }
        let builder = certificates
            .into_iter()
            .fold(ClusterClientBuilder::new([info]), ClusterClientBuilder::certs);
        builder.build()?.get_async_connection().await.map(Self::Cluster)
    }

    pub(crate) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {limit:?}")),
    }
}
