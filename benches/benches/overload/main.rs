//! Overload over loopback: no protection, the best of several fixed limits, and `adaptive`.

mod load;
mod server;

use tower_sentinel_benches::plot::{self, Legend};
use tower_sentinel_benches::{is_wanted, role};

use crate::load::{Run, Workload};

const ADAPTIVE: &str = "overload = { adaptive = true }";
const CPU: Workload =
    Workload { name: "2 ms of CPU", workers: 1.0, routes: &[("/cpu", 1.0, 0.002)] };
const POOL: Workload =
    Workload { name: "pool of 4 x 10 ms", workers: 4.0, routes: &[("/pool", 1.0, 0.01)] };
const MIX: Workload = Workload {
    name: "1 ms and 100 ms routes, pool of 8",
    workers: 8.0,
    routes: &[("/quick", 0.9, 0.001), ("/slow", 0.1, 0.1)],
};
const ROOMY: Workload =
    Workload { name: "500 healthy in flight", workers: 500.0, routes: &[("/roomy", 1.0, 0.1)] };

fn fixed(limit: u32) -> String {
    format!("rule = [{{ resource = '*', concurrency = {{ limit = {limit} }} }}]")
}

/// What was served in time and what timed out, from 2 s into a surge to 3x.
async fn surge(workload: Workload, http2: bool, rules: &str) -> (f64, f64) {
    let run = Run::new(workload, http2, rules, &[(0.7, 0.5), (3.0, 5.0)]).await;
    (run.served(2.5..5.5), run.timed_out(2.5..5.5))
}

async fn table() {
    println!(
        "| Workload | HTTP | No protection | Best fixed limit | Adaptive | Shed at 0.7x, before | and from 3 s after |\n|---|---|--:|--:|--:|--:|--:|"
    );
    let cell = |(served, timed_out): (f64, f64)| format!("{served:.0}% / {timed_out:.1}%");
    for (workload, http2) in [CPU, POOL, MIX]
        .into_iter()
        .flat_map(|workload| [(workload, false), (workload, true)])
        .filter(|case| is_wanted(case.0.name))
    {
        let run = Run::new(workload, http2, ADAPTIVE, &[(0.7, 5.0), (3.0, 12.0), (0.7, 8.0)]).await;
        let (none, mut tried) = (surge(workload, http2, "").await, Vec::new());
        for limit in [4, 16, 64] {
            tried.push((limit, surge(workload, http2, &fixed(limit)).await));
        }
        let (limit, best) =
            tried.into_iter().max_by(|a, b| (a.1.0 - a.1.1).total_cmp(&(b.1.0 - b.1.1))).unwrap();
        let adaptive = cell((run.served(7.0..17.0), run.timed_out(7.0..17.0)));
        let (version, before, after) =
            (1 + u8::from(http2), run.shed(0.0..5.0), run.shed(20.0..25.0));
        println!(
            "| {} | {version} | {} | {} ({limit}) | {adaptive} | {before:.2}% | {after:.2}% |",
            workload.name,
            cell(none),
            cell(best)
        );
    }
    for http2 in [false, true].into_iter().filter(|_| is_wanted(ROOMY.name)) {
        let run = Run::new(ROOMY, http2, ADAPTIVE, &[(1.0, 6.0)]).await;
        println!(
            "{}, HTTP/{}: {:.0}% served, {:.2}% shed",
            ROOMY.name,
            1 + u8::from(http2),
            run.served(0.0..6.0),
            run.shed(0.0..6.0)
        );
    }
}

async fn curve() {
    let mut lines = Vec::new();
    for (label, rules) in [
        ("no protection", ""),
        ("a hand-picked limit of 16", &fixed(16)),
        ("adaptive = true", ADAPTIVE),
    ] {
        let mut points = vec![(0.0, 0.0)];
        for load in [0.5, 0.9, 1.2, 2.0, 3.0, 4.0] {
            points.push((
                load,
                Run::new(POOL, false, rules, &[(0.5, 0.5), (load, 5.0)]).await.served(2.5..5.5),
            ));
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
        table().await;
        if is_wanted("curve") {
            curve().await;
        }
    });
}
