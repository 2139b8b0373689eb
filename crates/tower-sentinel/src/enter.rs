//! Hand-made entries: rules for any code, such as a query or a job.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_sentinel_core::rule::{Http, Key, Reply};
use tower_sentinel_core::{Call, Decision, Entrance, KeyValue, Outcome, Refusal, Target};

use crate::admission::Admission;
use crate::current_entry::CurrentEntry;
use crate::handle::Sentinel;
use crate::request::current_entrance;

impl Sentinel {
    /// Asks to run the code called `name`. Await it for an [`Entry`], and keep that until the work
    /// is done.
    ///
    /// ```
    /// # async fn query(user: &str) -> std::io::Result<u32> { Ok(7) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let sentinel = tower_sentinel::SentinelLayer::new(Default::default()).handle();
    /// let rows = sentinel.enter("db.query").arg("alice").await?.run(query("alice")).await?;
    /// # Ok(()) }
    /// ```
    pub fn enter<'a>(&'a self, name: &'a str) -> Enter<'a> {
        Enter {
            sentinel: self,
            call: NamedCall { name, cost: 1, args: smallvec::SmallVec::new(), details: None },
            admission: None,
        }
    }
}

/// A request to run some code: the future of [`Sentinel::enter`].
#[must_use = "nothing is decided until it is awaited"]
pub struct Enter<'a> {
    sentinel: &'a Sentinel,
    call: NamedCall<'a>,
    admission: Option<Box<Admission>>,
}

struct NamedCall<'a> {
    name: &'a str,
    cost: u32,
    args: smallvec::SmallVec<[Option<Cow<'a, str>>; 1]>,
    details: Option<Box<Details<'a>>>,
}

#[derive(Default)]
struct Details<'a> {
    origin: Option<Cow<'a, str>>,
    ip: Option<IpAddr>,
    timeout: Option<Duration>,
    keys: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Enter<'a> {
    /// Adds the next argument, for `key = "arg:N"`.
    pub fn arg(mut self, value: impl Into<Cow<'a, str>>) -> Self {
        self.call.args.push(Some(value.into()));
        self
    }

    /// What the call takes from each budget, unless the rule has a fixed `cost`.
    pub fn cost(mut self, cost: u32) -> Self {
        self.call.cost = cost;
        self
    }

    /// Says who is calling.
    pub fn origin(mut self, origin: impl Into<Cow<'a, str>>) -> Self {
        self.details().origin = Some(origin.into());
        self
    }

    /// Gives the client's address, for `key = "ip"` and access lists.
    pub fn ip(mut self, address: IpAddr) -> Self {
        self.details().ip = Some(address);
        self
    }

    /// Gives the value of `key = "custom:NAME"`.
    pub fn key(mut self, name: &'a str, value: impl Into<Cow<'a, str>>) -> Self {
        self.details().keys.push((name, value.into()));
        self
    }

    /// Refuses at once rather than wait longer than this in a queue.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.details().timeout = Some(timeout);
        self
    }

    fn details(&mut self) -> &mut Details<'a> {
        self.call.details.get_or_insert_default()
    }
}

impl Future for Enter<'_> {
    type Output = Result<Entry, Refusal>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { sentinel, call, admission } = self.get_mut();
        let engine = &sentinel.0.engine;
        let admission = match admission {
            Some(admission) => admission,
            None => match engine.decide(call) {
                Decision::Pass(entry) => return Poll::Ready(Ok(Entry::new(entry))),
                Decision::Refuse(refusal) => return Poll::Ready(Err(refusal)),
                Decision::Wait(waiting) => admission.insert(Box::new(Admission::new(waiting))),
            },
        };
        admission.poll(context, |waiting| engine.resume(call, waiting)).map_ok(Entry::new)
    }
}

impl Call for NamedCall<'_> {
    fn target(&self) -> Target<'_> {
        Target::named(self.name)
    }

    fn ip(&self, _: &Http) -> Option<IpAddr> {
        self.details.as_ref()?.ip
    }

    fn origin(&self, _: &Http) -> Option<Cow<'_, str>> {
        self.details
            .as_ref()?
            .origin
            .as_deref()
            .filter(|origin| !origin.is_empty())
            .map(Cow::Borrowed)
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        let mut given = self.details.iter().flat_map(|details| &details.keys);
        let found = given.find(|(name, _)| matches!(key, Key::Custom(wanted) if wanted == name));
        found.map_or(KeyValue::Missing, |(_, value)| KeyValue::Present(value.as_bytes().into()))
    }

    fn args(&self) -> Option<&[Option<Cow<'_, str>>]> {
        Some(&self.args)
    }

    fn cost(&self, _: Option<&str>) -> u32 {
        self.cost
    }

    fn time_left(&self) -> Option<Duration> {
        self.details.as_ref()?.timeout
    }

    fn entrance(&self) -> Option<Arc<Entrance>> {
        current_entrance()
    }
}

impl fmt::Debug for Enter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enter").field("name", &self.call.name).finish_non_exhaustive()
    }
}

/// An admitted call, which holds its permits until it ends.
///
/// End it with [`run_and_judge`](Self::run_and_judge) or [`run`](Self::run), which also see when a
/// timeout drops the work. An entry that is simply dropped counts as a success, or as a failure in
/// a panic. Since a caller who hangs up drops it too, no `count_if` refunds it and no `reset_if`
/// applies.
#[derive(Debug)]
#[must_use = "the call ends when this is dropped"]
pub struct Entry(tower_sentinel_core::Entry);

impl Entry {
    #[inline]
    fn new(mut entry: tower_sentinel_core::Entry) -> Self {
        entry.set_outcome(Outcome::Unreported);
        Self(entry)
    }

    /// Gives the call's real cost, for rules with `settle = true`. Several calls add up.
    pub fn charge(&self, cost: u64) {
        self.0.meter().into_iter().for_each(|meter| meter.charge(cost));
    }

    /// The partner has asked for a pause, for rules with `retry_after`.
    pub fn retry_after(&self, time: Duration) {
        self.0.pause(time);
    }

    /// Ends the call as a success.
    pub fn succeed(self) {
        self.end(Outcome::Success);
    }

    /// Ends the call as a failure.
    pub fn fail(self) {
        self.end(Outcome::Failure);
    }

    fn end(mut self, outcome: Outcome) {
        self.0.replied(Reply { status: None, has_failed: outcome == Outcome::Failure });
        self.0.set_outcome(outcome);
    }

    /// A handle with which the work that [`run`](Self::run) is given can charge this entry.
    pub fn current(&self) -> CurrentEntry {
        CurrentEntry(self.0.meter().cloned())
    }

    /// Runs `work`, and ends the call as a failure if `is_failure` says so of its output. If it is
    /// dropped first, the call is cancelled.
    ///
    /// ```
    /// # async fn send() -> std::io::Result<http::Response<()>> { Ok(Default::default()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let sentinel = tower_sentinel::SentinelLayer::new(Default::default()).handle();
    /// let entry = sentinel.enter("payments").await?;
    /// let reply = entry.run_and_judge(send(), |reply| match reply {
    ///     Ok(response) => response.status().is_server_error(),
    ///     Err(_) => true,
    /// }).await?;
    /// # Ok(()) }
    /// ```
    pub fn run_and_judge<T>(
        mut self,
        work: impl Future<Output = T>,
        is_failure: impl FnOnce(&T) -> bool,
    ) -> impl Future<Output = T> {
        self.0.set_outcome(Outcome::Cancelled);
        async move {
            let output = work.await;
            if is_failure(&output) {
                self.fail()
            } else {
                self.succeed()
            }
            output
        }
    }

    /// Like [`run_and_judge`](Self::run_and_judge), where every `Err` is a failure and every `Ok` a
    /// success. That is wrong for an HTTP client, whose 500 is an `Ok`.
    pub fn run<T, E>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        self.run_and_judge(work, Result::is_err)
    }
}
