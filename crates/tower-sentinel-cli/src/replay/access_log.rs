//! Traffic as an nginx or Apache access log, in the common or combined format.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::header::{REFERER, USER_AGENT};
use http::{HeaderName, HeaderValue};

use super::arrival::{Answer, Arrival, Given, parse_uri};

const EXPECTED: &str = "is neither a JSON object nor an access log line like `192.0.2.1 - - [02/Jan/2027:10:00:00 +0000] \"GET / HTTP/1.1\" 200 5`";

/// The quoted fields of the combined format, and the one that nginx's default format adds.
const HEADERS: [HeaderName; 3] = [REFERER, USER_AGENT, HeaderName::from_static("x-forwarded-for")];

pub(super) struct AccessLog {
    /// Which of `HEADERS` a rule reads. Copying the others would halve the speed.
    wanted: [bool; 3],
    /// Most lines have the stamp of the one before.
    last_stamp: (String, Duration),
}

/// Splits off the text up to the closing quote. Apache escapes quotes with a backslash.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_ascii_start().strip_prefix('"')?;
    let is_escaped = |at: usize| {
        text.as_bytes()[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
    };
    let end = memchr::memchr_iter(b'"', text.as_bytes()).find(|at| !is_escaped(*at))?;
    Some((&text[..end], &text[end + 1..]))
}

fn split(text: &str, at: u8) -> Option<(&str, &str)> {
    text.bytes().position(|byte| byte == at).map(|place| (&text[..place], &text[place + 1..]))
}

impl AccessLog {
    pub(super) fn new(is_wanted: impl Fn(&str) -> bool) -> Self {
        Self {
            wanted: HEADERS.map(|name| is_wanted(name.as_str())),
            last_stamp: Default::default(),
        }
    }

    fn time(&mut self, stamp: &str) -> anyhow::Result<Duration> {
        if stamp != self.last_stamp.0 || stamp.is_empty() {
            let time = jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", stamp)
                .or_else(|_| stamp.parse());
            let since_epoch = time
                .ok()
                .and_then(|time| Duration::try_from(time.as_duration()).ok())
                .filter(|since| since.as_secs() < 9_000_000_000);
            self.last_stamp = (
                stamp.to_owned(),
                since_epoch.ok_or_else(|| {
                    anyhow!(
                        "[{}] is not a time like [02/Jan/2027:10:00:00 +0000]",
                        stamp.escape_debug()
                    )
                })?,
            );
        }
        Ok(self.last_stamp.1)
    }

    /// `None` if the server logged something that was no request, such as a stray TLS handshake.
    pub(super) fn parse(&mut self, line: &str) -> anyhow::Result<Option<Arrival>> {
        let (client, rest) = split(line, b'[').context(EXPECTED)?;
        let (stamp, rest) = split(rest, b']').context(EXPECTED)?;
        let (request, rest) = quoted(rest).context(EXPECTED)?;
        let at = self.time(stamp)?;
        let (status, rest) =
            split(rest.trim_ascii_start(), b' ').unwrap_or((rest.trim_ascii(), ""));
        let status: u16 = status
            .parse()
            .ok()
            .or((status == "-").then_some(0))
            .context("the status is not a number")?;

        let Some((method, target)) = split(request, b' ') else { return Ok(None) };
        let target = target
            .rsplit_once(' ')
            .filter(|(_, version)| version.starts_with("HTTP/"))
            .map_or(target, |(target, _)| target);
        let (Ok(method), Ok(uri)) = (method.parse(), parse_uri(target.trim_ascii())) else {
            return Ok(None);
        };
        Ok(Some(Arrival {
            number: 0,
            at,
            is_coarse: !stamp.contains('.'),
            method,
            uri: Some(uri),
            // Apache's vhost_combined has the virtual host first.
            peer: client
                .split_ascii_whitespace()
                .take(2)
                .find_map(|word| word.parse::<IpAddr>().ok()),
            answer: Answer {
                status: Some(status).filter(|status| *status > 0),
                real_cost: None,
                bytes: split(rest, b' ').map_or(rest, |(bytes, _)| bytes).parse().unwrap_or(0),
                retry_after: None,
            },
            latency: request_time(rest).unwrap_or_default(),
            given: self.wanted.contains(&true).then(|| headers(rest, self.wanted)).flatten(),
        }))
    }
}

/// nginx's `$request_time` after the last quoted field: seconds with three decimals, bare or as `rt=`.
fn request_time(rest: &str) -> Option<Duration> {
    if rest.ends_with('"') && !rest.contains(" rt=") {
        return None;
    }
    let seconds = rest
        .split_once(" rt=")
        .map_or_else(|| rest.rsplit('"').next(), |(_, after)| Some(after))?;
    let has_millis =
        |word: &&str| word.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
    let seconds: f64 = seconds
        .split_ascii_whitespace()
        .find(has_millis)?
        .trim_start_matches("request_time=")
        .parse()
        .ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_secs() <= 86_400)
}

fn headers(rest: &str, wanted: [bool; 3]) -> Option<Box<Given>> {
    let (mut given, mut rest) = (None::<Box<Given>>, &rest[rest.find('"')?..]);
    for (name, is_wanted) in HEADERS.into_iter().zip(wanted) {
        let Some((value, after)) = quoted(rest) else { break };
        if is_wanted
            && value != "-"
            && let Ok(value) = HeaderValue::from_str(value)
        {
            given.get_or_insert_default().headers.insert(name, value);
        }
        rest = after;
    }
    given
}
