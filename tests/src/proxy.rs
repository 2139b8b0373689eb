//! A proxy before a Redis, for a network that is far, loses replies or stalls.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep_until};

/// What becomes of the next reply that is not a heartbeat's or a probe's.
#[derive(Clone, Copy)]
pub enum Mishap {
    /// The connection breaks in its place.
    Lost,
    Stalled(Duration),
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    next: Arc<Mutex<Option<Mishap>>>,
    mishaps: Arc<AtomicU64>,
}

impl Proxy {
    /// Every reply comes `delay` late, however many are on their way.
    pub async fn start(port: u16, delay: Duration) -> Self {
        let (listener, address) = crate::web::listen().await;
        let (next, mishaps) = Default::default();
        let proxy = Self { url: format!("redis://{address}"), next, mishaps };
        let own = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(own.clone().forward(client, port, delay));
            }
        });
        proxy
    }

    pub fn cause(&self, mishap: Mishap) {
        *self.next.lock().unwrap() = Some(mishap);
    }

    /// How many have happened.
    pub fn mishaps(&self) -> u64 {
        self.mishaps.load(Relaxed)
    }

    async fn forward(self, client: TcpStream, port: u16, delay: Duration) -> Option<()> {
        let redis = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
        [&client, &redis].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
        let ((mut requests, mut to_client), (mut replies, mut to_redis)) =
            (client.into_split(), redis.into_split());
        let (sender, mut held) = unbounded_channel();
        let read = async {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                let (bytes, mut due) = (buffer[..length].to_vec(), Instant::now() + delay);
                let is_budgets = bytes.windows(5).any(|it| it == b"$88\r\n");
                let mishap = self.next.lock().unwrap().take_if(|_| is_budgets);
                self.mishaps.fetch_add(mishap.is_some().into(), Relaxed);
                match mishap {
                    Some(Mishap::Lost) => return,
                    Some(Mishap::Stalled(time)) => due += time,
                    None => {}
                }
                sender.send((bytes, due)).unwrap();
            }
        };
        let write = async {
            while let Some((bytes, due)) = held.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let _ = to_client.write_all(&bytes).await;
            }
        };
        tokio::select! {
            () = read => None,
            () = write => None,
            _ = tokio::io::copy(&mut requests, &mut to_redis) => None,
        }
    }
}
