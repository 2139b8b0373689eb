//! Whatever a caller puts before its proxy's own entry, the client is the one that the proxy names.
#![no_main]

use std::net::IpAddr;

use tower_sentinel::internal::call_of;
use tower_sentinel::rule::{Http, Key, TrustedProxies};
use tower_sentinel_core::Call;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (name, appended) in
        [("x-forwarded-for", &b", 192.0.2.1"[..]), ("forwarded", b", for=192.0.2.1")]
    {
        let settings = Http::new().trusted_proxies(TrustedProxies::any()).client_ip_header(name);
        let with = |value: &[u8]| {
            [name, "cookie", "grpc-timeout"]
                .iter()
                .fold(http::Request::builder(), |request, name| request.header(*name, value))
                .body(())
        };
        let (Ok(alone), Ok(proxied)) = (with(bytes), with(&[bytes, appended].concat())) else {
            return;
        };
        let call = call_of(&alone);
        std::hint::black_box((
            call.ip(&settings),
            call.value(&Key::Cookie("id".into())),
            call.time_left(),
        ));
        assert_eq!(call_of(&proxied).ip(&settings), Some(IpAddr::from([192, 0, 2, 1])));
    }
});
