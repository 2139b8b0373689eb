//! A connection to one server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, Pipeline, RedisResult, ServerError, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio_rustls::rustls::pki_types::ServerName;
use tower_sentinel_core::rule::Cluster;

use crate::address::Address;
use crate::tls;

/// Connecting takes several round trips, so it has its own time.
pub(crate) fn connect_limit(settings: &Cluster) -> Duration {
    settings.patience().max(Duration::from_secs(2))
}

#[derive(Clone)]
pub(crate) struct Connection {
    inner: MultiplexedConnection,
    /// Aborts the task that owns the socket, which would otherwise wait for a hung server's replies.
    _driver: Arc<JoinSet<()>>,
}

impl Connection {
    pub(crate) async fn open(address: &Address, settings: &Cluster) -> RedisResult<Self> {
        match address.info.addr() {
            ConnectionAddr::Tcp(host, port) if address.is_tls => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let stream =
                    tls::connector(settings)?.connect(name, dial(host, *port).await?).await?;
                Self::over(stream, address).await
            }
            ConnectionAddr::Tcp(host, port) => Self::over(dial(host, *port).await?, address).await,
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Self::over(tokio::net::UnixStream::connect(path).await?, address).await
            }
            _ => Err(io::Error::other("this kind of address is not supported here").into()),
        }
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: &Address,
    ) -> RedisResult<Self> {
        // All timeouts are ours.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let settings = address.info.redis_settings().clone().set_skip_set_lib_name();
        let (inner, driving) =
            MultiplexedConnection::new_with_config(&settings, stream, config).await?;
        let mut driver = JoinSet::new();
        driver.spawn(driving);
        Ok(Self { inner, _driver: Arc::new(driver) })
    }

    /// Sends the commands together. The server's errors are among the values.
    pub(crate) async fn send(
        mut self,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> RedisResult<Vec<Value>> {
        let mut pipeline = Pipeline::new();
        commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
        self.inner.send_packed_commands(&pipeline, 0, pipeline.len()).await
    }
}

/// Tries all of the host's addresses at once, so that a dead one does not use up the timeout.
async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempts: Vec<_> =
        lookup_host((host, port)).await?.map(|to| Box::pin(TcpStream::connect(to))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A write that changes nothing, which a server refuses if it could not keep a budget.
pub(crate) fn probe(settings: &Cluster) -> Cmd {
    redis::cmd("PEXPIRE").arg(format!("{}:v2:probe", settings.prefix())).arg(1).clone()
}

pub(crate) fn describe(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// The error in a reply, if it would be the same for any key.
pub(crate) fn server_failure(reply: &Value) -> Option<String> {
    const CODES: [&str; 6] = ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "NOAUTH", "READONLY"];
    let Value::ServerError(error) = reply else { return None };
    CODES.contains(&error.code()).then(|| describe(error))
}

/// Errors name the server.
pub(crate) async fn within<T>(
    limit: Duration,
    address: &Address,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let outcome = tokio::time::timeout(limit, work).await;
    let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer within {limit:?}")));
    outcome.map_err(|error| format!("{address}: {error}"))
}
