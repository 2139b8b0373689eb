//! Paired timing: each round runs the bare case, ours and the peer's one after another, so that
//! drift in the machine's speed hits all three alike.

use std::hint::black_box;
use std::pin::pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_sentinel_benches::{is_wanted, median, now};

const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(12);

/// Runs so many calls on each of so many threads, and returns the nanoseconds that a call took.
pub type Runner = Box<dyn FnMut(usize, usize) -> f64>;

type Job = Box<dyn FnOnce() + Send>;

/// They outlive the rounds, as a server's workers outlive its requests.
static WORKERS: LazyLock<[Sender<Job>; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| {
        let (jobs, queue) = channel::<Job>();
        std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
        jobs
    })
});

/// Each thread gets a clone of `call`, and passes it numbers that no earlier round has used.
pub fn runner(call: impl FnMut(usize) + Clone + Send + 'static) -> Runner {
    let mut next = 0;
    Box::new(move |threads, calls| {
        let (start, (report, times)) = (Arc::new(Barrier::new(threads)), channel());
        for worker in &WORKERS[..threads] {
            let (mut call, start, report, first) =
                (call.clone(), Arc::clone(&start), report.clone(), next);
            next += calls;
            let job = move || {
                start.wait();
                let began = now();
                (first..first + calls).for_each(&mut call);
                report.send(began.elapsed().as_nanos() as f64 / calls as f64).unwrap();
            };
            worker.send(Box::new(job)).unwrap();
        }
        drop(report);
        (0..threads).map(|_| times.recv().unwrap()).sum::<f64>() / threads as f64
    })
}

/// Inlined, as `.await` is. Otherwise the compiler inlines it for the bare service alone, and its
/// own copies of the future and response count as the layers' cost.
#[inline(always)]
pub fn ready<F: Future>(future: F) -> F::Output {
    let (mut future, context) = (pin!(future), &mut Context::from_waker(Waker::noop()));
    // A handler may yield, but nothing in this benchmark waits.
    for _ in 0..2 {
        if let Poll::Ready(output) = future.as_mut().poll(context) {
            return output;
        }
    }
    panic!("a call is waiting");
}

/// Serves whole requests, body included, and checks that they get the status that the row is about.
pub fn serve<S, B, In>(
    mut service: S,
    status: u16,
    request: impl Fn(usize) -> Request<In> + Clone + Send + 'static,
) -> Runner
where
    S: Service<Request<In>, Response = Response<B>, Error: std::fmt::Debug>
        + Clone
        + Send
        + 'static,
    B: Body,
{
    let mut call = move |number| {
        let context = &mut Context::from_waker(Waker::noop());
        assert!(service.poll_ready(context).is_ready());
        let response = ready(service.call(black_box(request(number)))).unwrap();
        let status = response.status().as_u16();
        let mut body = pin!(black_box(response).into_body());
        while !body.is_end_stream()
            && matches!(black_box(body.as_mut().poll_frame(context)), Poll::Ready(Some(_)))
        {
        }
        status
    };
    // Spends the one request that a refusing limiter allows.
    call(0);
    runner(move |number| assert_eq!(call(number), status))
}

pub fn header() {
    println!("| Added ns a call | Threads | Ours | Peer | Ratio |\n|---|--:|--:|--:|--:|");
}

/// `make` gives the bare case, ours and the peer's, if there is one. `warm_up` calls come first.
pub fn row(name: &str, warm_up: usize, make: impl FnOnce() -> Vec<Runner>) {
    if !is_wanted(name) {
        return;
    }
    let mut runners = make();
    for threads in [1, 2] {
        let calibrate = |run: &mut Runner| {
            run(threads, warm_up);
            (ROUND.as_nanos() as f64 / run(threads, 2000)) as usize
        };
        let calls: Vec<usize> = runners.iter_mut().map(calibrate).collect();
        let rounds: Vec<Vec<f64>> = (0..ROUNDS)
            .map(|_| {
                runners.iter_mut().zip(&calls).map(|(run, calls)| run(threads, *calls)).collect()
            })
            .collect();
        let middle = |read: &dyn Fn(&[f64]) -> f64| {
            median(&rounds.iter().map(|times| read(times)).collect::<Vec<_>>())
        };
        print!("| {name} | {threads} | {:.0} |", middle(&|times| times[1] - times[0]));
        if runners.len() > 2 {
            println!(
                " {:.0} | {:.2} |",
                middle(&|times| times[2] - times[0]),
                middle(&|times| (times[1] - times[0]) / (times[2] - times[0]))
            );
        } else {
            println!(" | |");
        }
    }
}
