//! Opening a connection to one Redis, or to a Redis Cluster if that is what answers.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisResult};
use tower_sentinel_core::rule::Cluster;

use crate::address::Address;
use crate::tls::{self, TlsConnection};

/// Connecting takes several round trips, and no request waits for all of them.
const CONNECT_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
    TlsSingle(TlsConnection),
    TlsCluster(ClusterConnection<TlsConnection>),
}

impl Connection {
    pub(crate) async fn open(url: &str, settings: &Cluster) -> Result<Self, String> {
        let address = Address::parse(url).ok_or("not a Redis URL")?;
        let limit = CONNECT_WITHIN.max(settings.patience());
        within(limit, Self::discover(address, settings, limit)).await
    }

    async fn discover(address: Address, settings: &Cluster, limit: Duration) -> RedisResult<Self> {
        let Address { info, is_tls } = address;
        // All timeouts are ours.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        if is_tls {
            let connector = tls::connector(settings.ca_file.as_deref())?;
            let mut single = TlsConnection::open(&connector, &info, config).await?;
            if !is_cluster(&mut single).await {
                return Ok(Self::TlsSingle(single));
            }
            // One node that hangs, such as a replica, must leave time to use the others.
            tls::open_cluster(connector, info, limit / 2).await.map(Self::TlsCluster)
        } else {
            let mut single =
                MultiplexedConnection::connect_with_config(info.clone(), config).await?;
            if !is_cluster(&mut single).await {
                return Ok(Self::Single(single));
            }
            ClusterClient::new([info])?.get_async_connection().await.map(Self::Cluster)
        }
    }

    pub(crate) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
            Self::TlsSingle(connection) => command.query_async(connection).await,
            Self::TlsCluster(connection) => command.query_async(connection).await,
        }
    }
}

/// Where INFO is not allowed, the heartbeat is the test of whether Redis can be used.
async fn is_cluster(connection: &mut impl ConnectionLike) -> bool {
    let about = redis::cmd("INFO").arg("cluster").query_async::<String>(connection).await;
    about.is_ok_and(|about| about.contains("cluster_enabled:1"))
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
