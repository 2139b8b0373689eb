//! A program that uses rustls with `ring`, and `rediss://` too. `.ci/packages` builds it as a
//! project of its own, and runs it beside `cert.pem` and `key.pem`.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use tower_sentinel::{Rules, Sentinel, SentinelLayer};

struct Redis(Child);

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..2000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("never happened: {what}");
}

fn connect(port: u16) -> Sentinel {
    let text = format!(
        "cluster = {{ redis = 'rediss://127.0.0.1:{port}', timeout = '3s' }}
         rule = [{{ resource = 'job', cluster = true, window = {{ rate = '1/s' }} }}]"
    );
    let sentinel = SentinelLayer::new(Rules::from_toml(&text).unwrap()).handle();
    until("it connects over TLS", || sentinel.stats().cluster.unwrap().connected);
    sentinel
}

fn main() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = Command::new("redis-server");
    server
        .args(["--bind", "127.0.0.1", "--save", "", "--port", "0", "--tls-port", &port.to_string()])
        .args(["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"])
        .args(["--tls-auth-clients", "no"]);
    let _redis = Redis(server.stdout(Stdio::null()).spawn().unwrap());
    until("Redis listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    drop(connect(port));
    assert!(CryptoProvider::get_default().is_none(), "connecting installed a provider");

    // This panics unless `ring` is the only provider that is turned on. It installs `ring`.
    #[allow(deprecated, reason = "programs and their libraries still call it")]
    drop(rustls::ClientConfig::builder());

    // While a connection is open, its TLS settings hold the provider that it uses.
    let ring = CryptoProvider::get_default().unwrap();
    let holders = Arc::strong_count(ring);
    let _connected = connect(port);
    assert!(Arc::strong_count(ring) > holders, "the program's provider was not used");
}
