//! The thread that feeds the overload controller. It starts with the first request that needs it,
//! sleeps while there are none, and ends with the layer.

mod host;
mod roll_call;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;

use tower_sentinel_core::overload::Pressure;
use tower_sentinel_core::rule::Overload;

use self::host::Host;
use self::roll_call::RollCall;

const TICK: Duration = Duration::from_millis(5);
const TICKS_A_READING: u32 = 50;
const READINGS_A_ROLL_CALL: u32 = 8;

pub(crate) struct Probes {
    state: Arc<State>,
    thread: OnceLock<Option<Thread>>,
}

struct State {
    pressure: Arc<Pressure>,
    roll_call: RollCall,
    is_stopped: AtomicBool,
}

impl Probes {
    pub(crate) fn new(pressure: &Arc<Pressure>, settings: &Overload) -> Self {
        let (pressure, roll_call) = (Arc::clone(pressure), RollCall::default());
        let state = Arc::new(State { pressure, roll_call, is_stopped: false.into() });
        let probes = Self { state, thread: OnceLock::new() };
        probes.configure(settings);
        probes
    }

    pub(crate) fn configure(&self, settings: &Overload) {
        if settings.needs_probes() {
            self.state.roll_call.ask();
        }
    }

    /// For an inbound request.
    #[inline]
    pub(crate) fn note_request(&self) {
        if self.state.roll_call.is_unanswered_here() {
            self.answer_roll_call();
        }
    }

    #[cold]
    fn answer_roll_call(&self) {
        self.state.roll_call.answer();
        let start = || {
            let state = Arc::clone(&self.state);
            let spawned =
                thread::Builder::new().name("sentinel-probe".into()).spawn(move || state.run());
            let warn = |error: &std::io::Error| tracing::error!(target: "tower_sentinel", %error, "cannot start the overload probes");
            spawned.inspect_err(warn).ok().map(|handle| handle.thread().clone())
        };
        self.thread.get_or_init(start).iter().for_each(Thread::unpark);
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Relaxed);
        self.thread.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

impl State {
    fn run(&self) {
        let mut host = None;
        while !self.is_stopped.load(Relaxed) {
            for _ in 0..READINGS_A_ROLL_CALL {
                self.take_reading(&mut host);
            }
            let is_unwanted = || self.pressure.wanted() == (false, false);
            if is_unwanted() || !self.roll_call.close_and_ask_again() {
                host = None;
                self.pressure.report_host(None, None);
                self.pressure.tick(&[]);
                while !self.is_stopped.load(Relaxed)
                    && (is_unwanted() || !self.roll_call.has_answer())
                {
                    thread::park();
                }
            }
        }
    }

    fn take_reading(&self, host: &mut Option<Host>) {
        if self.is_stopped.load(Relaxed) {
            return;
        }
        let (wants_scheduler, wants_host) = self.pressure.wanted();
        let mut host = wants_host.then(|| host.get_or_insert_with(Host::find));
        if wants_scheduler {
            for _ in 0..TICKS_A_READING {
                self.probe_scheduler();
                thread::sleep(TICK);
            }
        } else {
            thread::sleep(TICK * TICKS_A_READING);
        }
        self.pressure.report_host(
            host.as_mut().and_then(|host| host.cpu()),
            host.and_then(|host| host.load()),
        );
    }

    /// Spawned from outside, the task waits in the global queue as a new connection does. Its yield
    /// then waits out the worker's own queue, as a request on an open connection does.
    fn probe_scheduler(&self) {
        let runtimes = self.roll_call.present();
        let ready = self.pressure.tick(&runtimes.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        for (id, runtime) in runtimes.iter().filter(|(id, _)| ready.contains(id)) {
            let probe = Probe(Arc::clone(&self.pressure), *id);
            runtime.spawn(async move {
                tokio::task::yield_now().await;
                to_back_of_queue().await;
                drop(probe);
            });
        }
    }
}

/// A task that comes back from `yield_now` can run ahead of the connections woken with it. One that
/// wakes itself cannot.
async fn to_back_of_queue() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Reports when dropped, so that a runtime that has shut down cannot leave it outstanding.
struct Probe(Arc<Pressure>, u64);

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.probe_ran(self.1);
    }
}
