use std::borrow::Cow;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use proptest::test_runner::{Config, RngSeed};
use tower_sentinel_core::rule::{Http, Key, Method, RuleSet};
use tower_sentinel_core::stats::{ResourceStats, RuleStats};
use tower_sentinel_core::{
    Call, Clock, Decision, Engine, Entry, KeyValue, Refusal, Target, Waiting,
};

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5e47),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn rules(text: &str) -> RuleSet {
    RuleSet::new(toml::from_str(text).unwrap(), None).unwrap()
}

/// A rule called `r` on every request.
pub fn on_all(fields: &str) -> String {
    format!("[[rule]]\nname = 'r'\nresource = '*'\n{fields}\n")
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub template: Option<&'static str>,
    pub ip: Option<IpAddr>,
    pub origin: Option<String>,
    pub cost: u32,
    pub time_left: Option<Duration>,
    pub runtime: u64,
    pub headers: Vec<(&'static str, String)>,
}

impl Request {
    pub fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.push((header, value.into()));
        self
    }
}

pub fn get(path: &str) -> Request {
    Request {
        method: Method::GET,
        path: path.into(),
        template: None,
        ip: None,
        origin: None,
        cost: 1,
        time_left: None,
        runtime: 0,
        headers: Vec::new(),
    }
}

pub fn costing(cost: u32) -> Request {
    Request { cost, ..get("/") }
}

pub fn from(origin: &str) -> Request {
    Request { origin: Some(origin.into()).filter(|_| !origin.is_empty()), ..get("/") }
}

pub fn client(number: u32) -> Request {
    Request { ip: Some(std::net::Ipv4Addr::from_bits(number).into()), ..get("/") }
}

impl Call for Request {
    fn target(&self) -> Target<'_> {
        Target { template: self.template, ..Target::inbound(self.method) }
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn ip(&self, _: &Http) -> Option<IpAddr> {
        self.ip
    }

    fn origin(&self, _: &Http) -> Option<Cow<'_, str>> {
        self.origin.as_deref().map(Cow::Borrowed)
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        let mut values = self.headers.iter().filter(|it| *key == Key::Header(it.0.into()));
        match (values.next(), values.next()) {
            (_, Some(_)) => KeyValue::Ambiguous,
            (only, None) => only.map(|it| Cow::Borrowed(&*it.1)).into(),
        }
    }

    fn cost(&self, _: Option<&str>) -> u32 {
        self.cost
    }

    fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    fn runtime(&self) -> u64 {
        self.runtime
    }
}

#[derive(Clone, Default)]
/// With the wall clock's time at its zero.
pub struct ManualClock(Arc<Mutex<Duration>>, Arc<Mutex<Duration>>);

impl ManualClock {
    pub fn set(&self, to: Duration) {
        *self.0.lock().unwrap() = to;
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }

    fn wall(&self) -> SystemTime {
        UNIX_EPOCH + *self.1.lock().unwrap() + self.now()
    }
}

pub struct Rig {
    pub engine: Engine,
    pub clock: ManualClock,
    /// Offered calls keep their places until their turns.
    queued: Mutex<VecDeque<Box<Waiting>>>,
}

impl Rig {
    pub fn new(text: &str) -> Self {
        let clock = ManualClock::default();
        let engine = Engine::new(rules(text), Some(Arc::new(clock.clone())), None, None);
        Self { engine, clock, queued: Mutex::default() }
    }

    pub fn one(fields: &str) -> Self {
        Self::new(&on_all(fields))
    }

    pub fn at(&self, milliseconds: u64) -> &Self {
        self.clock.set(ms(milliseconds));
        self
    }

    pub fn after(&self, time: Duration) -> &Self {
        self.clock.set(self.now() + time);
        self
    }

    /// Sets the wall clock alone.
    pub fn on(&self, date: &str) -> &Self {
        let since_epoch = humantime::parse_rfc3339(date).unwrap().duration_since(UNIX_EPOCH);
        *self.clock.1.lock().unwrap() = since_epoch.unwrap() - self.now();
        self
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// The wait, or the refusal. The call is dropped as soon as it may go on.
    pub fn offer(&self, call: &impl Call) -> Result<Duration, Refusal> {
        match self.engine.decide(call) {
            Decision::Pass(_) => Ok(Duration::ZERO),
            Decision::Wait(waiting) => {
                let (wait, mut queued) = (waiting.remaining(), self.queued.lock().unwrap());
                while queued.front().is_some_and(|first| first.remaining().is_zero()) {
                    queued.pop_front();
                }
                queued.push_back(waiting);
                Ok(wait)
            }
            Decision::Refuse(refusal) => Err(refusal),
        }
    }

    #[track_caller]
    pub fn wait(&self, call: &impl Call) -> Box<Waiting> {
        match self.engine.decide(call) {
            Decision::Wait(waiting) => waiting,
            other => panic!("the call did not wait: {other:?}"),
        }
    }

    pub fn admitted(&self, call: &impl Call, of: usize) -> usize {
        (0..of).filter(|_| self.offer(call).is_ok()).count()
    }

    /// How many of so many plain requests are admitted.
    pub fn burst(&self, of: usize) -> usize {
        self.admitted(&get("/"), of)
    }

    #[track_caller]
    pub fn enter(&self, call: &impl Call) -> Entry {
        match self.engine.decide(call) {
            Decision::Pass(entry) => entry,
            _ => panic!("the call did not pass"),
        }
    }

    /// Ends the wait of a plain request.
    pub fn resume(&self, waiting: Box<Waiting>) -> Result<Entry, Refusal> {
        self.resume_as(&get("/"), waiting)
    }

    pub fn resume_as(&self, call: &impl Call, waiting: Box<Waiting>) -> Result<Entry, Refusal> {
        match self.engine.resume(call, waiting) {
            Decision::Pass(entry) => Ok(entry),
            Decision::Refuse(refusal) => Err(refusal),
            Decision::Wait(_) => panic!("a call waits for its turn only once"),
        }
    }

    #[track_caller]
    pub fn refusal(&self, call: &impl Call) -> Refusal {
        self.offer(call).unwrap_err()
    }

    /// Offers evenly spaced requests, and returns how many were admitted in each second.
    pub fn steady(&self, per_second: u32, seconds: usize) -> Vec<usize> {
        let gap = Duration::from_secs(1) / per_second;
        let one = || {
            let admitted = self.burst(1);
            self.after(gap);
            admitted
        };
        (0..seconds).map(|_| (0..per_second).map(|_| one()).sum()).collect()
    }

    pub fn rule(&self) -> RuleStats {
        self.engine.stats().rule("r").unwrap().clone()
    }

    pub fn only_resource(&self) -> ResourceStats {
        let [only] = self.engine.stats().resources.try_into().unwrap();
        only
    }
}

/// The sum of what so many threads count, all starting together.
pub fn on_threads(threads: usize, count: impl Fn() -> usize + Sync) -> usize {
    let start = std::sync::Barrier::new(threads);
    std::thread::scope(|scope| {
        let run = || {
            start.wait();
            count()
        };
        (0..threads)
            .map(|_| scope.spawn(run))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    })
}

/// The most that any span of `period` holds, of admissions in the order of their times.
pub fn worst_span(admissions: &[(Duration, u32)], period: Duration) -> u64 {
    let (mut oldest, mut held, mut worst) = (0, 0, 0);
    for &(at, cost) in admissions {
        held += u64::from(cost);
        while admissions[oldest].0 + period <= at {
            held -= u64::from(admissions[oldest].1);
            oldest += 1;
        }
        worst = worst.max(held);
    }
    worst
}
