//! An open-loop generator: Poisson arrivals, with latency counted from the scheduled send.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower_sentinel_benches::in_role;
use tower_sentinel_tests::web::{Site, request};
use tower_sentinel_tests::{Process, free_port, ms, until};

const DEADLINE: Duration = Duration::from_millis(300);
/// A server allows 200 streams on each.
const HTTP2_CONNECTIONS: usize = 8;

/// One kind of traffic.
#[derive(Clone, Copy)]
pub struct Flow {
    /// A `#` stands for any number below 100.
    pub path: &'static str,
    /// Seconds that each request takes.
    pub work: f64,
    pub clients: u32,
    /// So many come at once.
    pub burst: usize,
}

pub const fn flow(path: &'static str, work: f64) -> Flow {
    Flow { path, work, clients: 200, burst: 1 }
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// The runtime's.
    pub threads: usize,
    /// How many requests it can work on at once.
    pub workers: f64,
    pub flows: &'static [Flow],
}

/// Its seconds, and the load of each flow, as a multiple of the capacity.
pub type Phase = (f64, Vec<f64>);

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Served,
    Shed,
    TimedOut,
}

pub struct Run {
    workload: Workload,
    /// When each was due, its flow, and its fate.
    requests: Vec<(f64, usize, Fate)>,
}

/// When each request is due, and its flow.
fn schedule(workload: Workload, phases: &[Phase], random: &mut fastrand::Rng) -> Vec<(f64, usize)> {
    let (mut due, mut start) = (Vec::new(), 0.0);
    for (seconds, loads) in phases {
        for (number, (flow, load)) in workload.flows.iter().zip(loads).enumerate() {
            let gap = flow.burst as f64 * flow.work / (load * workload.workers);
            let next = |at: &f64| Some(at - gap * (1.0 - random.f64()).ln());
            let times = std::iter::successors(Some(start), next).skip(1);
            let within = times.take_while(|at| *at < start + seconds);
            due.extend(within.flat_map(|at| std::iter::repeat_n((at, number), flow.burst)));
        }
        start += seconds;
    }
    due.sort_by(|a, b| a.0.total_cmp(&b.0));
    due
}

impl Run {
    pub async fn new(workload: Workload, http2: bool, guard: &str, phases: &[Phase]) -> Self {
        let address = ([127, 0, 0, 1], free_port()).into();
        let sites: Vec<Site> = (0..if http2 { HTTP2_CONNECTIONS } else { 1 })
            .map(|_| Site::at(address, http2))
            .collect();
        let role = format!("{} {} {guard}", address.port(), workload.threads);
        let _server = Process(in_role(&role).spawn().unwrap());
        until("the server listens", async || std::net::TcpStream::connect(address).is_ok()).await;

        let (mut random, mut sent) = (fastrand::Rng::with_seed(1), Vec::new());
        let (schedule, start) = (schedule(workload, phases, &mut random), Instant::now() + ms(50));
        for (at, number) in schedule {
            let (due, flow) = (start + Duration::from_secs_f64(at), workload.flows[number]);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let client = 0xC612_0000 + 1000 * number as u32 + random.u32(..flow.clients);
            let request = request(&flow.path.replace('#', &random.u32(..100).to_string()))
                .header("x-forwarded-for", Ipv4Addr::from_bits(client).to_string());
            let response = sites[sent.len() % sites.len()].start(request, "");
            sent.push(tokio::spawn(async move {
                let status = timeout_at(due + DEADLINE, async {
                    let (head, body) = response.await?.into_parts();
                    body.collect().await.ok().map(|_| head.status.as_u16())
                });
                match status.await.ok().flatten().filter(|_| due.elapsed() <= DEADLINE) {
                    Some(200) => (at, number, Fate::Served),
                    Some(_) => (at, number, Fate::Shed),
                    None => (at, number, Fate::TimedOut),
                }
            }));
        }
        Self { workload, requests: futures_util::future::try_join_all(sent).await.unwrap() }
    }

    /// The work served in time, as a percentage of the capacity.
    pub fn goodput(&self, seconds: Range<f64>) -> f64 {
        let Workload { flows, workers, .. } = self.workload;
        let served =
            self.requests.iter().filter(|it| seconds.contains(&it.0) && it.2 == Fate::Served);
        100.0 * served.fold(0.0, |sum, it| sum + flows[it.1].work)
            / (workers * (seconds.end - seconds.start))
    }

    /// Of the requests of these flows.
    pub fn percentage(&self, seconds: Range<f64>, flows: Range<usize>, fate: Fate) -> f64 {
        let within =
            || self.requests.iter().filter(|it| seconds.contains(&it.0) && flows.contains(&it.1));
        100.0 * within().filter(|it| it.2 == fate).count() as f64 / within().count() as f64
    }
}
