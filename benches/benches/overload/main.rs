//! Overload over loopback: `adaptive` beside no protection, fixed limits and two peers. A word on
//! the command line picks a workload, or a guard.

mod guard;
mod load;
mod server;

use tower_sentinel_benches::plot::{self, Legend};
use tower_sentinel_benches::{is_wanted, role};

use crate::guard::{GRADIENT2, LITTLE, NONE, adaptive, fixed};
use crate::load::{Fate, Flow, Phase, Run, Workload, flow};

const fn workload(name: &'static str, workers: f64, flows: &'static [Flow]) -> Workload {
    Workload { name, threads: 1, workers, flows }
}

const CPU: Workload = workload("2 ms of CPU", 1.0, &[flow("/cpu0", 0.002)]);
const POOL: Workload = workload("pool of 4 x 10 ms", 4.0, &[flow("/pool0", 0.01)]);
const MIX: Workload = workload(
    "1 ms and 100 ms routes, pool of 8",
    8.0,
    &[flow("/quick", 0.001), flow("/slow", 0.1)],
);
const ROUTES: Workload = workload("100 routes on one pool", 4.0, &[flow("/pool#", 0.01)]);
const STREAM: Workload = workload("work in a streamed body", 4.0, &[flow("/stream", 0.01)]);
const WORKERS: Workload = Workload { name: "CPU, 4 workers on one core", threads: 4, ..CPU };
const BLOCKING: Workload = Workload {
    threads: 4,
    ..workload("4 workers, each held 8 ms", 4.0, &[flow("/blocking", 0.008)])
};

/// A workload with two flows has nine quick requests to each slow one.
fn phases(workload: Workload, loads: &[(f64, f64)]) -> Vec<Phase> {
    let shares = if workload.flows.len() == 2 { &[0.9 / 10.9, 10.0 / 10.9][..] } else { &[1.0] };
    loads.iter().map(|(time, load)| (*time, shares.iter().map(|it| it * load).collect())).collect()
}

fn title(workload: Workload, http2: bool) -> String {
    format!("{}, HTTP/{}", workload.name, 1 + u8::from(http2))
}

fn header(columns: &[&str]) {
    println!("\n| Workload | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
}

/// Prints the cells of the guards that are wanted, if any is.
async fn row(title: &str, guards: &[&str], cell: impl AsyncFn(&str) -> String) {
    let mut cells = Vec::new();
    for guard in guards {
        let is_wanted = is_wanted(&format!("{title}, {guard}"));
        cells.push(if is_wanted { cell(guard).await } else { String::new() });
    }
    if cells.iter().any(|cell| !cell.is_empty()) {
        println!("| {title} | {} |", cells.join(" | "));
    }
}

/// What was served in time and what timed out, from 2 s into a surge to 3x.
async fn surges() {
    header(&[NONE, "best fixed limit", GRADIENT2, LITTLE, "adaptive", "shed before", "shed after"]);
    let judge = |run: &Run, seconds: std::ops::Range<f64>| {
        (run.goodput(seconds.clone()), run.percentage(seconds, 0..2, Fate::TimedOut))
    };
    let show = |(served, timed_out): (f64, f64)| format!("{served:.0}% / {timed_out:.1}%");
    let both = [CPU, POOL, MIX].into_iter().flat_map(|it| [(it, false), (it, true)]);
    for (workload, http2) in
        both.chain([(ROUTES, false), (STREAM, true), (WORKERS, true), (BLOCKING, false)])
    {
        let run = async |guard: &str, loads: &[(f64, f64)]| {
            Run::new(workload, http2, guard, &phases(workload, loads)).await
        };
        let short =
            async |guard: &str| judge(&run(guard, &[(0.5, 0.7), (5.0, 3.0)]).await, 2.5..5.5);
        let guards = [NONE, "fixed", GRADIENT2, LITTLE, "adaptive"];
        row(&title(workload, http2), &guards, async |guard| match guard {
            "fixed" => {
                let mut tried = Vec::new();
                for limit in [4, 16, 64] {
                    tried.push((limit, short(&fixed(limit)).await));
                }
                let best = tried.iter().max_by(|a, b| (a.1.0 - a.1.1).total_cmp(&(b.1.0 - b.1.1)));
                best.map(|(limit, result)| format!("{} ({limit})", show(*result))).unwrap()
            }
            "adaptive" => {
                let run = run(&adaptive(""), &[(5.0, 0.7), (12.0, 3.0), (8.0, 0.7)]).await;
                let [before, after] =
                    [0.0..5.0, 20.0..25.0].map(|it| run.percentage(it, 0..2, Fate::Shed));
                format!("{} | {before:.2}% | {after:.2}%", show(judge(&run, 7.0..17.0)))
            }
            other => show(short(other).await),
        })
        .await;
    }
}

/// The first flow's requests that were served in time, in each of these spans of seconds.
async fn first_flow(
    (workload, http2): (Workload, bool),
    settings: &str,
    phases: &[Phase],
    spans: &[(f64, f64)],
) {
    row(&title(workload, http2), &[NONE, GRADIENT2, LITTLE, "adaptive"], async |guard| {
        let guard = if guard == "adaptive" { &adaptive(settings) } else { guard };
        let run = Run::new(workload, http2, guard, phases).await;
        let show = |&(from, to)| format!("{:.1}%", run.percentage(from..to, 0..1, Fate::Served));
        spans.iter().map(show).collect::<Vec<_>>().join(", ")
    })
    .await;
}

async fn healthy() {
    const ROOMY: Workload = workload("500 healthy in flight", 500.0, &[flow("/roomy", 0.1)]);
    const SHARD: Workload =
        workload("one shard in ten hangs", 4.0, &[flow("/shard", 0.01), flow("/shard?sick", 0.01)]);
    const BURST: Flow = Flow { burst: 40, ..flow("/pool0", 0.01) };
    const BURSTS: Workload = workload("bursts of 40 at half capacity", 4.0, &[BURST]);
    header(&[NONE, GRADIENT2, LITTLE, "adaptive"]);
    first_flow((ROOMY, true), "", &[(6.0, vec![1.0])], &[(0.0, 6.0)]).await;
    let sickening = [(1.0, vec![1.0]), (8.0, vec![0.9, 0.1])];
    first_flow((SHARD, false), "", &sickening, &[(1.0, 9.0)]).await;
    first_flow((BURSTS, false), "", &[(12.0, vec![0.5])], &[(0.0, 12.0)]).await;
}

async fn floods() {
    const POOLED: [Flow; 2] = [flow("/pool0", 0.01), flow("/pool1", 0.01)];
    const COMPUTED: [Flow; 2] = [flow("/cpu0", 0.002), flow("/cpu1", 0.002)];
    const NOISY: [Workload; 2] = [
        workload("one client at 10x, pool", 4.0, &[POOLED[0], Flow { clients: 1, ..POOLED[0] }]),
        workload("one client at 10x, CPU", 1.0, &[COMPUTED[0], Flow { clients: 1, ..COMPUTED[0] }]),
    ];
    const RANKED: [Workload; 2] = [
        workload("shed_last under 12x of shed_first, pool", 4.0, &POOLED),
        workload("shed_last under 12x of shed_first, CPU", 1.0, &COMPUTED),
    ];
    let ranks = "shed_last = ['/pool0', '/cpu0']\nshed_first = ['/pool1', '/cpu1']";
    header(&[NONE, GRADIENT2, LITTLE, "adaptive"]);
    for (workloads, settings, flood) in [(NOISY, "", 10.0), (RANKED, ranks, 12.0)] {
        for case in workloads.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let phases = [(2.0, vec![0.4, 0.1]), (8.0, vec![0.4, flood])];
            first_flow(case, settings, &phases, &[(2.0, 6.0), (6.0, 10.0)]).await;
        }
    }
}

async fn curve() {
    let mut lines = Vec::new();
    for (label, guard) in [
        (NONE, NONE),
        ("a hand-picked limit of 16", &fixed(16)),
        ("adaptive = true", &adaptive("")),
    ] {
        let mut points = vec![(0.0, 0.0)];
        for load in [0.5, 0.9, 1.2, 2.0, 3.0, 4.0] {
            let run = Run::new(POOL, false, guard, &phases(POOL, &[(2.0, 0.5), (8.0, load)])).await;
            points.push((load, run.goodput(7.0..10.0)));
        }
        println!("{label}: {points:.1?}");
        lines.push((label.to_owned(), points));
    }
    plot::draw(
        "overload",
        ("offered load, in multiples of capacity", 4.0),
        ("served in time, % of capacity", 110.0),
        Legend::MiddleRight,
        &lines,
    )
    .unwrap();
}

fn main() {
    if let Some(role) = role() {
        return server::run(&role);
    }
    let pinned = std::process::Command::new("taskset")
        .args(["-cp", "1", &std::process::id().to_string()])
        .output();
    assert!(pinned.unwrap().status.success(), "this benchmark needs two cores");
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        surges().await;
        healthy().await;
        floods().await;
        if is_wanted("curve") {
            curve().await;
        }
    });
}
