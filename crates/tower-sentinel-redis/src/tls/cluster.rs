//! TLS to every node of a Redis Cluster.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use redis::cluster::ClusterClient;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::{AsyncConnectionConfig, ConnectionInfo, IntoConnectionInfo, RedisFuture, RedisResult};
use tokio_rustls::TlsConnector;

use super::TlsConnection;

thread_local! {
    /// `Connect` takes no state of ours. Each link runs all its tasks on a thread of its own, so
    /// what is kept here belongs to one link.
    static SETTINGS: RefCell<Option<(TlsConnector, Duration)>> = const { RefCell::new(None) };
}

/// Call it on the link's thread.
pub(crate) async fn open_cluster(
    connector: TlsConnector,
    seed: ConnectionInfo,
    timeout_per_node: Duration,
) -> RedisResult<ClusterConnection<TlsConnection>> {
    SETTINGS.set(Some((connector, timeout_per_node)));
    ClusterClient::new([seed])?.get_async_generic_connection().await
}

impl Connect for TlsConnection {
    fn connect_with_config<'a, T>(node: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async move {
            let (connector, timeout) = SETTINGS
                .with_borrow(Clone::clone)
                .ok_or_else(|| io::Error::other("this thread has no TLS settings"))?;
            let info = node.into_connection_info()?;
            let opening = Self::open(&connector, &info, config);
            tokio::time::timeout(timeout, opening).await.map_err(io::Error::from)?
        })
    }
}
