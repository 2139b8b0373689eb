//! Holding a permit for as long as a WebSocket, or any upgraded connection, stays open.
//!
//! hyper hands the connection over through an `OnUpgrade`, which has no constructor. So we run a
//! second hyper connection over a [`Relay`], which plays a handshake to it and then becomes the
//! real connection. The handler gets that one's `OnUpgrade`, and so owns the relay and its entry.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use http::{Extensions, Request, Response, StatusCode};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http1;
use hyper::upgrade::{OnUpgrade, Upgraded};
use tokio::runtime::Handle;
use tower_sentinel_core::Entry;

const HANDSHAKE: &[u8] =
    b"GET / HTTP/1.1\r\nhost: relay\r\nconnection: upgrade\r\nupgrade: relay\r\n\r\n";

/// An upgrade that may happen. Dropping it fails the handler's `OnUpgrade`, as hyper would.
pub(crate) struct Upgrade {
    /// In a lock only so that responses stay `Sync`.
    handshake: std::sync::Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>,
    entry: Arc<OnceLock<Entry>>,
    runtime: Handle,
}

impl Upgrade {
    /// Puts our `OnUpgrade` in the place of hyper's, if there is one.
    pub(crate) fn intercept(extensions: &mut Extensions) -> Option<Self> {
        let real = extensions.get::<OnUpgrade>()?.clone();
        let (runtime, entry) = (Handle::try_current().ok()?, Arc::new(OnceLock::new()));
        let relay = Relay { phase: Phase::Asking(HANDSHAKE), real, _entry: Arc::clone(&entry) };
        let (sender, ours) = std::sync::mpsc::channel();
        let accept = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            let _ = sender.send(hyper::upgrade::on(request));
            let mut response = Response::new(String::new());
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            ready(Ok::<_, Infallible>(response))
        });
        let connection = http1::Builder::new().serve_connection(relay, accept).with_upgrades();
        // If it fails, the handler hears so through its `OnUpgrade`.
        let mut handshake = Box::pin(async move { _ = connection.await });
        // This runs as far as the real upgrade, which cannot come before we respond.
        let _ = handshake.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        extensions.insert(ours.try_recv().ok()?);
        Some(Self { handshake: std::sync::Mutex::new(handshake), entry, runtime })
    }

    /// The response accepts the upgrade: the entry ends when the connection is dropped.
    pub(crate) fn carry(self, entry: Entry) {
        let _ = self.entry.set(entry);
        if let Ok(handshake) = self.handshake.into_inner() {
            self.runtime.spawn(handshake);
        }
    }
}

struct Relay {
    phase: Phase,
    real: OnUpgrade,
    _entry: Arc<OnceLock<Entry>>,
}

enum Phase {
    /// With what is left to read of the handshake.
    Asking(&'static [u8]),
    /// hyper has written its reply, and is made to wait in flushing it.
    Accepted,
    Open(Upgraded),
}

impl Read for Relay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.phase {
            Phase::Open(connection) => Pin::new(connection).poll_read(context, buffer),
            Phase::Asking(unread @ [_, ..]) => {
                let (now, later) = unread.split_at(unread.len().min(buffer.remaining()));
                buffer.put_slice(now);
                *unread = later;
                Poll::Ready(Ok(()))
            }
            // The flush that follows wakes the task.
            Phase::Asking([]) | Phase::Accepted => Poll::Pending,
        }
    }
}

impl Write for Relay {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Phase::Open(connection) = &mut self.phase {
            return Pin::new(connection).poll_write(context, bytes);
        }
        self.phase = Phase::Accepted;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.phase {
            Phase::Open(connection) => return Pin::new(connection).poll_flush(context),
            Phase::Asking(_) => {}
            Phase::Accepted => {
                let opened = ready!(Pin::new(&mut self.real).poll(context));
                self.phase = opened.map_or(Phase::Asking(&[]), Phase::Open);
                if let Phase::Asking(_) = self.phase {
                    return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.phase {
            Phase::Open(connection) => Pin::new(connection).poll_shutdown(context),
            Phase::Asking(_) | Phase::Accepted => Poll::Ready(Ok(())),
        }
    }
}
