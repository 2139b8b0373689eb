//! An open-loop generator: Poisson arrivals, with latency counted from the scheduled send.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};
use tower_sentinel_benches::in_role;
use tower_sentinel_tests::web::{Site, read, request};
use tower_sentinel_tests::{Process, free_port, ms, until};

const DEADLINE: Duration = Duration::from_millis(300);
/// A server allows 200 streams on each.
const HTTP2_CONNECTIONS: usize = 8;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// How many requests it can work on at once.
    pub workers: f64,
    /// Each route's path, share of the requests, and seconds of work.
    pub routes: &'static [(&'static str, f64, f64)],
}

impl Workload {
    fn capacity(self) -> f64 {
        self.workers / self.routes.iter().map(|(_, share, work)| share * work).sum::<f64>()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Served,
    Shed,
    TimedOut,
}

pub struct Run {
    workers: f64,
    /// When each was due, its work, and its fate.
    requests: Vec<(f64, f64, Fate)>,
}

impl Run {
    /// `phases` are loads, as multiples of the capacity, and their lengths in seconds.
    pub async fn new(workload: Workload, http2: bool, rules: &str, phases: &[(f64, f64)]) -> Self {
        let address = ([127, 0, 0, 1], free_port()).into();
        let sites: Vec<Site> = (0..if http2 { HTTP2_CONNECTIONS } else { 1 })
            .map(|_| Site::at(address, http2))
            .collect();
        let _server = Process(in_role(&format!("{} {rules}", address.port())).spawn().unwrap());
        until("the server listens", async || std::net::TcpStream::connect(address).is_ok()).await;

        let (start, mut random, mut sent) =
            (Instant::now() + ms(50), fastrand::Rng::with_seed(1), Vec::new());
        let (mut at, mut phase_end) = (0.0, 0.0);
        for (load, seconds) in phases {
            phase_end += seconds;
            while at < phase_end {
                let due = start + Duration::from_secs_f64(at);
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let (path, _, work) =
                    workload.routes[usize::from(random.f64() >= workload.routes[0].1)];
                let response = sites[sent.len() % sites.len()].start(request(path), "");
                sent.push(tokio::spawn(async move {
                    let status = timeout_at(due + DEADLINE, async {
                        Some(read(response.await?).await.status().as_u16())
                    })
                    .await;
                    match status.ok().flatten().filter(|_| due.elapsed() <= DEADLINE) {
                        Some(200) => (at, work, Fate::Served),
                        Some(_) => (at, work, Fate::Shed),
                        None => (at, work, Fate::TimedOut),
                    }
                }));
                at -= (1.0 - random.f64()).ln() / (load * workload.capacity());
            }
        }
        Self {
            workers: workload.workers,
            requests: futures_util::future::try_join_all(sent).await.unwrap(),
        }
    }

    /// The work served in time, as a percentage of the capacity.
    pub fn served(&self, seconds: Range<f64>) -> f64 {
        let served = self
            .requests
            .iter()
            .filter(|(at, _, fate)| seconds.contains(at) && *fate == Fate::Served);
        100.0 * served.fold(0.0, |sum, (_, work, _)| sum + work)
            / (self.workers * (seconds.end - seconds.start))
    }

    pub fn shed(&self, seconds: Range<f64>) -> f64 {
        self.percentage(seconds, Fate::Shed)
    }

    pub fn timed_out(&self, seconds: Range<f64>) -> f64 {
        self.percentage(seconds, Fate::TimedOut)
    }

    fn percentage(&self, seconds: Range<f64>, fate: Fate) -> f64 {
        let within = || self.requests.iter().filter(|request| seconds.contains(&request.0));
        100.0 * within().filter(|request| request.2 == fate).count() as f64
            / within().count() as f64
    }
}
