//! `rediss://`, in a program that has no rustls provider. `.ci/packages` tries one that has.

use std::sync::{Arc, Mutex};

use rustls::crypto::CryptoProvider;
use tempfile::TempDir;
use tower_sentinel::{Event, Rules};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, joined, rules};

/// A self-signed certificate and its key, in files.
struct Identity(TempDir);

impl Identity {
    fn of(host: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let identity = Self(tempfile::tempdir().unwrap());
        std::fs::write(identity.path("cert.pem"), made.cert.pem()).unwrap();
        std::fs::write(identity.path("key.pem"), made.signing_key.serialize_pem()).unwrap();
        identity
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn arguments(&self, port: u16) -> Vec<String> {
        let settings = [
            ("--tls-port", port.to_string()),
            ("--tls-cert-file", self.path("cert.pem")),
            ("--tls-key-file", self.path("key.pem")),
            ("--tls-ca-cert-file", self.path("cert.pem")),
            ("--tls-auth-clients", "no".to_owned()),
        ];
        settings.into_iter().flat_map(|(name, value)| [name.to_owned(), value]).collect()
    }

    /// Starts a server, and returns its TLS port too.
    fn serve(&self, more: &[&str]) -> (RedisServer, u16) {
        let port = free_port();
        let arguments = self.arguments(port);
        let all: Vec<_> = arguments.iter().map(String::as_str).chain(more.to_vec()).collect();
        (RedisServer::start(&all), port)
    }

    /// Rules that trust this certificate alone.
    fn rules(&self, url: &str) -> String {
        rules(url, "key = 'arg:0'\nwindow = { rate = '2/h' }")
            .replace("timeout", &format!("ca_file = '{}', timeout", self.path("cert.pem")))
    }
}

/// The first failure that a node with these rules reports.
async fn failure(text: &str) -> String {
    let (node, failure) = (layer("rule = []").handle(), Arc::new(Mutex::new(None)));
    let seen = Arc::clone(&failure);
    node.subscribe(move |event| {
        if let Event::Cluster { error: Some(error), .. } = event {
            seen.lock().unwrap().get_or_insert(error.to_string());
        }
    });
    node.replace(Rules::from_toml(text).unwrap()).unwrap();
    until("a failure is reported", async || failure.lock().unwrap().is_some()).await;
    failure.lock().unwrap().take().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_versions_of_tls_work_with_no_set_up_and_install_no_provider() {
    let identity = Identity::of("localhost");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (_redis, port) =
            identity.serve(&["--tls-protocols", version, "--requirepass", "hunter2"]);
        let text = identity.rules(&format!("rediss://:hunter2@localhost:{port}"));
        let [first, second] = [0, 1].map(|_| frozen(&text).0.handle());
        joined(&[&first, &second], 2).await;
        assert_eq!([admitted(&first, "a", 5).await, admitted(&second, "a", 5).await], [2, 0]);
    }
    assert!(CryptoProvider::get_default().is_none());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_reaches_every_master_of_a_redis_cluster() {
    let (identity, ports) = (Identity::of("127.0.0.1"), [0; 3].map(|_| free_port()));
    let masters = RedisServer::start_cluster_with(|number| {
        [identity.arguments(ports[number]), vec!["--tls-cluster".into(), "yes".into()]].concat()
    });
    masters.iter().for_each(|master| master.run("CONFIG SET requirepass hunter2"));
    let [first, second] = [ports[0], ports[1]].map(|port| {
        frozen(&identity.rules(&format!("rediss://:hunter2@127.0.0.1:{port}"))).0.handle()
    });
    joined(&[&first, &second], 2).await;
    // So many keys fall on all three masters.
    for key in (0..30).map(|key| key.to_string()) {
        assert_eq!([admitted(&first, &key, 3).await, admitted(&second, &key, 3).await], [2, 0]);
    }
    assert!(CryptoProvider::get_default().is_none());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_certificate_of_another_authority_or_another_host_is_refused() {
    let identity = Identity::of("localhost");
    let (_redis, port) = identity.serve(&[]);
    let (url, stranger) = (format!("rediss://localhost:{port}"), Identity::of("localhost"));
    for text in [stranger.rules(&url), identity.rules(&url.replace("localhost", "127.0.0.1"))] {
        let failure = failure(&text).await;
        assert!(failure.contains("invalid peer certificate"), "{failure}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_reported_and_not_repeated() {
    let identity = Identity::of("127.0.0.1");
    let (_redis, port) = identity.serve(&["--requirepass", "hunter2"]);
    let failure = failure(&identity.rules(&format!("rediss://:hunter3@127.0.0.1:{port}"))).await;
    assert!(failure.contains("WRONGPASS") && !failure.contains("hunter"), "{failure}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_node_reconnects_over_tls_after_a_restart() {
    let identity = Identity::of("127.0.0.1");
    let (mut redis, port) = identity.serve(&[]);
    let node = frozen(&identity.rules(&format!("rediss://127.0.0.1:{port}"))).0.handle();
    joined(&[&node], 1).await;
    redis.stop();
    until("the outage is known", async || !node.stats().cluster.unwrap().connected).await;
    redis.restart();
    joined(&[&node], 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_wants_a_client_certificate_gets_one() {
    let identity = Identity::of("127.0.0.1");
    let (_redis, port) = identity.serve(&["--tls-auth-clients", "yes"]);
    let text = identity.rules(&format!("rediss://127.0.0.1:{port}"));
    assert!(failure(&text).await.contains(&port.to_string()));

    let [cert, key, both] = ["cert.pem", "key.pem", "both.pem"].map(|name| identity.path(name));
    std::fs::write(&both, [&cert, &key].map(|it| std::fs::read(it).unwrap()).concat()).unwrap();
    let with = |fields: String| text.replace("timeout", &format!("{fields}, timeout"));
    let apart = frozen(&with(format!("cert_file = '{cert}', key_file = '{key}'"))).0.handle();
    let together = frozen(&with(format!("cert_file = '{both}'"))).0.handle();
    assert_eq!([admitted(&apart, "a", 5).await, admitted(&together, "a", 5).await], [2, 0]);

    let stranger = Identity::of("127.0.0.1");
    for (fields, message) in [
        (format!("cert_file = '{cert}'"), "name its file in `key_file`"),
        (format!("cert_file = '{key}'"), "holds no PEM certificate"),
        (format!("key_file = '{key}'"), "needs `cert_file`"),
        (format!("cert_file = '{cert}', key_file = '{}'", stranger.path("key.pem")), "KeyMismatch"),
    ] {
        let error = Rules::from_toml(&with(fields)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn tls_settings_that_cannot_work_are_errors_at_load() {
    let identity = Identity::of("127.0.0.1");
    let good = identity.rules("rediss://127.0.0.1:1");
    assert!(Rules::from_toml(&good).is_ok());
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    std::fs::write(identity.path("damaged.pem"), damaged).unwrap();
    for (from, to, message) in [
        ("cert.pem", "key.pem", "holds no PEM certificate"),
        ("cert.pem", "damaged.pem", "holds a damaged certificate"),
        ("cert.pem", "missing.pem", "ca_file"),
        ("rediss:", "redis:", "write rediss://"),
        (".1:1'", ".1:1/#insecure'", "not a URL"),
    ] {
        let error = Rules::from_toml(&good.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
