//! A TLS connection to one server.

use std::io;
use std::sync::Arc;

use futures_util::future::select_ok;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, Pipeline, RedisFuture, RedisResult,
    Value,
};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

#[derive(Clone)]
pub(crate) struct TlsConnection {
    inner: MultiplexedConnection,
    /// Aborts the task that owns the socket, which would otherwise wait for a hung server's replies.
    _driver: Arc<JoinSet<()>>,
}

impl TlsConnection {
    pub(crate) async fn open(
        connector: &TlsConnector,
        info: &ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Self> {
        let ConnectionAddr::Tcp(host, port) = info.addr() else {
            return Err(io::Error::other("TLS needs a host and a port").into());
        };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        let stream = connector.connect(name, dial(host, *port).await?).await?;
        let (inner, driving) =
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await?;
        let mut driver = JoinSet::new();
        driver.spawn(driving);
        Ok(Self { inner, _driver: Arc::new(driver) })
    }
}

/// Tries all of the host's addresses at once, so that a dead one does not use up the timeout.
async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempts: Vec<_> =
        lookup_host((host, port)).await?.map(|to| Box::pin(TcpStream::connect(to))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    Ok(select_ok(attempts).await?.0)
}

impl ConnectionLike for TlsConnection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.inner.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.inner.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.inner.get_db()
    }
}
