//! The rows' rules, and the requests that they send, each made from its number.

use std::net::{Ipv4Addr, SocketAddr};

use axum::extract::ConnectInfo;
use http::{HeaderValue, Request, Uri};

pub const PATH: &str = "/api/orders";
pub const WINDOW: &str = r#"window = { rate = "1000000000/s" }"#;
pub const BUCKET: &str = r#"bucket = { rate = "1000000000/s" }"#;

pub fn rule(resource: &str, fields: &str) -> String {
    format!("[[rule]]\nresource = {resource:?}\n{fields}\n")
}

pub fn to(path: &'static str) -> impl Fn(usize) -> Request<()> + Clone {
    let uri = Uri::from_static(path);
    move |_| {
        let mut request = Request::new(());
        *request.uri_mut() = uri.clone();
        request
    }
}

/// Visits all of `count` things before any again, in an order that no prefetcher follows.
pub fn scattered(number: usize, count: usize) -> usize {
    (number % count) * 7919 % count
}

pub fn from_clients(count: usize) -> impl Fn(usize) -> Request<()> + Clone {
    let plain = to(PATH);
    move |number| {
        let mut request = plain(number);
        let address = Ipv4Addr::from_bits(0xC612_0000 + scattered(number, count) as u32);
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((address, 443))));
        request
    }
}

pub fn with_api_keys(count: usize) -> impl Fn(usize) -> Request<()> + Clone {
    let keys: &[HeaderValue] = (0..count)
        .map(|number| HeaderValue::from_static(format!("key-{number:028}").leak()))
        .collect::<Vec<_>>()
        .leak();
    let plain = to(PATH);
    move |number| {
        let mut request = plain(number);
        request.headers_mut().insert("x-api-key", keys[scattered(number, count)].clone());
        request
    }
}

/// Clients whose addresses come in `X-Forwarded-For`, from one proxy.
pub fn through_proxy(count: usize) -> impl Fn(usize) -> Request<()> + Clone {
    let address = |number| Ipv4Addr::from_bits(0xC633_0000 + number as u32).to_string();
    let values = &*(0..count)
        .map(|number| HeaderValue::from_static(address(number).leak()))
        .collect::<Vec<_>>()
        .leak();
    let plain = from_clients(1);
    move |number| {
        let mut request = plain(number);
        request.headers_mut().insert("x-forwarded-for", values[scattered(number, count)].clone());
        request
    }
}
