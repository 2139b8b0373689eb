//! Who is calling: addresses, origins and keys.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::{HeaderValue, request::Builder};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

fn keyed(key: &str, http: &str) -> Router {
    anything().layer(
        frozen(&format!(
            "[http]\n{http}\n[[rule]]\nresource = '*'\nkey = '{key}'\nwindow = {{ rate = '1/min' }}"
        ))
        .0,
    )
}

fn from(peer: &str) -> Builder {
    request("/").extension(ConnectInfo(SocketAddr::new(peer.parse().unwrap(), 1)))
}

async fn budgets(app: &Router, requests: impl IntoIterator<Item = Builder>) -> usize {
    let mut passed = 0;
    for request in requests {
        let status = status(app, request).await;
        assert!(status == 200 || status == 429, "{status}");
        passed += usize::from(status == 200);
    }
    passed
}

#[tokio::test]
async fn only_a_trusted_peer_can_name_the_client() {
    for (http, passes) in
        [("", 1), ("trusted_proxies = ['10.0.0.0/8']", 1), ("trusted_proxies = ['127.0.0.1']", 3)]
    {
        let site = Site::serve(keyed("ip", http), false).await;
        let mut passed = 0;
        for client in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] {
            passed += usize::from(
                site.send(request("/").header("x-forwarded-for", client), "").await.status() == 200,
            );
        }
        assert_eq!(passed, passes, "{http}");
    }
}

#[tokio::test]
async fn the_client_is_the_rightmost_untrusted_entry_however_it_is_spelt() {
    let app = keyed("ip", "trusted_proxies = ['10.0.0.0/8']");
    let spellings = [
        "192.0.2.1:1111",
        "192.0.2.1:2222",
        "::ffff:192.0.2.1",
        "[::ffff:192.0.2.1]:80",
        "1.1.1.1, 192.0.2.1",
        "junk,192.0.2.1 , 10.0.0.7,",
    ];
    assert_eq!(
        budgets(
            &app,
            spellings.map(|text| from("::ffff:10.0.0.1").header("x-forwarded-for", text))
        )
        .await,
        1
    );
    assert_eq!(
        budgets(
            &app,
            [
                from("10.0.0.1")
                    .header("x-forwarded-for", "2.2.2.2")
                    .header("x-forwarded-for", "192.0.2.1"),
                from("192.0.2.1")
            ]
        )
        .await,
        0
    );
    assert_eq!(
        budgets(
            &app,
            ["3.3.3.3, unknown", "4.4.4.4, <>", ""]
                .map(|text| from("10.0.0.1").header("x-forwarded-for", text))
        )
        .await,
        1
    );

    let app = keyed("ip", "trusted_proxies = 'any'\nclient_ip_header = 'Forwarded'");
    let spellings =
        ["for=\"[2001:db8::1]:4711\";proto=https", "for=1.1.1.1, by=x; For=\"[2001:db8::2%eth0]\""];
    assert_eq!(
        budgets(
            &app,
            spellings.map(|text| request("/")
                .header("forwarded", text)
                .header("x-forwarded-for", "5.5.5.5"))
        )
        .await,
        1
    );
}

#[tokio::test]
async fn the_peer_is_found_wherever_a_server_leaves_it() {
    let peer = SocketAddr::from(([192, 0, 2, 1], 1));
    let requests = [
        request("/").extension(peer),
        request("/").extension(MockConnectInfo(peer)),
        request("/").extension(ConnectInfo(peer)),
    ];
    assert_eq!(budgets(&keyed("ip", ""), requests).await, 1);
}

#[tokio::test]
async fn an_origin_is_believed_only_from_a_trusted_peer() {
    let (layer, _) = frozen(
        "http = { trusted_proxies = ['10.0.0.1'], origin_header = 'X-Service' }\nrule = [{ resource = '*', access = { allow = ['a'] } }]",
    );
    let app = anything().layer(layer);
    for (peer, origins, expected) in [
        ("10.0.0.1", &["a"][..], 200),
        ("10.0.0.2", &["a"], 403),
        ("10.0.0.1", &["aa"], 403),
        ("10.0.0.1", &[""], 403),
        ("10.0.0.1", &[], 403),
        ("10.0.0.1", &["a", "b"], 403),
    ] {
        assert_eq!(
            status(
                &app,
                origins
                    .iter()
                    .fold(from(peer), |request, origin| request.header("x-service", *origin))
            )
            .await,
            expected,
            "{peer} {origins:?}"
        );
    }
}

#[tokio::test]
async fn other_spellings_of_one_value_are_one_key() {
    assert_eq!(
        budgets(
            &keyed("query:user", ""),
            ["/?user=a+b", "/?x=1&user=a%20b", "/?us%65r=%61+b&user=a+b", "/?user=c"].map(request)
        )
        .await,
        2
    );
    let cookies = ["id=a", "x=1;  id=\"a\" ", "id=%61; idx=9", "xid=1; id=b"]
        .map(|text| request("/").header("cookie", text));
    assert_eq!(budgets(&keyed("cookie:id", ""), cookies).await, 2);
    assert_eq!(
        budgets(
            &keyed("header:X-Key", ""),
            ["a", " a ", "A"].map(|text| request("/").header("x-key", text))
        )
        .await,
        2
    );
    assert_eq!(
        budgets(
            &keyed("header:host", ""),
            [request("http://shop/"), request("/").header("host", "shop")]
        )
        .await,
        1
    );
}

#[tokio::test]
async fn hosts_and_schemes_of_authorization_are_one_key_in_any_letter_case() {
    let cases = [
        ("host", ["shop.example", "SHOP.Example", "shop.example.:443", "shop.example:8080"]),
        ("authorization", ["Bearer a", "bEARER a", "Bearer   a", "Bearer A"]),
    ];
    for (name, values) in cases {
        let site = Site::serve(keyed(&format!("header:{name}"), ""), false).await;
        for (value, expected) in values.into_iter().zip([200, 429, 429, 200]) {
            assert_eq!(
                site.send(request("/").header(name, value), "").await.status(),
                expected,
                "{value}"
            );
        }
    }
}

#[tokio::test]
async fn a_key_given_twice_is_no_way_around_a_limit() {
    for key in ["query:k", "header:k", "cookie:k"] {
        let (layer, _) = frozen(&format!(
            "rule = [{{ resource = '*', key = '{key}', missing_key = 'skip', window = {{ rate = '1/min' }} }}]"
        ));
        let twice = |(a, b): (u8, u8)| {
            request(&format!("/?k={a}&k={b}"))
                .header("k", u16::from(a))
                .header("k", u16::from(b))
                .header("cookie", format!("k={a}; k={b}"))
        };
        assert_eq!(
            budgets(
                &anything().layer(layer),
                (1..20).flat_map(|number| [(0, number), (number, 0)]).map(twice)
            )
            .await,
            1,
            "{key}"
        );
    }
}

#[tokio::test]
async fn huge_and_malformed_values_are_limited_like_any_other() {
    let values = [vec![b'x'; 300_000], b"\xff\xfe=%zz;;=,\"".to_vec(), b"=;,[".repeat(50_000)];
    for key in ["header:k", "cookie:k", "query:k", "ip"] {
        for value in &values {
            let hostile = |_| {
                let value = HeaderValue::from_bytes(&[b"k=", &value[..]].concat()).unwrap();
                let request = from("10.0.0.1").uri(format!("/?k=%ff%%{}", "&=".repeat(20_000)));
                ["k", "cookie", "x-forwarded-for", "grpc-timeout"]
                    .iter()
                    .fold(request, |request, name| request.header(*name, &value))
            };
            assert_eq!(
                budgets(&keyed(key, "trusted_proxies = 'any'"), (0..3).map(hostile)).await,
                1,
                "{key}"
            );
        }
    }
}
