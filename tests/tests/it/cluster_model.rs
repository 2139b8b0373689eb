//! Nodes on a real Redis decide as one local rule does, given the same calls at the same times.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use tower_sentinel::stats::BudgetStats;
use tower_sentinel::{Entry, Refusal, Rules, Sentinel, SentinelLayer};
use tower_sentinel_tests::*;

use crate::cluster::rules;
use crate::virtual_redis::{VirtualRedis, redis_time};

/// No node trusts a refusal for longer, and Redis counts a window's grant for this much more.
const HALF_A_SECOND: Duration = Duration::from_millis(500);
/// Redis takes an older reservation for a dead node's.
const LONGEST_CALL: Duration = Duration::from_secs(240);

struct Case {
    local: String,
    cluster: String,
    limit: u32,
    /// Pauses are parts of this.
    period: Duration,
    has_plans: bool,
}

fn draw(rng: &mut Rng) -> Case {
    let (limit, pro, has_plans) = (rng.u32(1..=12), rng.u32(1..=40), rng.bool());
    let limits = |count: u32, period: &str| format!("rate = '{count}/{period}'");
    let (kind, periods, seconds, more) = match rng.u8(..7) {
        0..=2 => ("window", ["100500ms", "100s"], 100, ", buckets = 1000"),
        3..=4 => ("bucket", ["100s"; 2], 100, ""),
        5 => ("quota", ["hour"; 2], 3600, ", time_zone = 'Asia/Kolkata'"),
        _ => ("quota", ["month"; 2], 30 * 86_400, ", time_zone = 'Europe/Berlin'"),
    };
    let options = [
        "settle = true",
        "count_if = ['failure']",
        "reset_if = ['success']",
        ["ban = '30s'", "ban = '2h'"][rng.usize(..2)],
    ];
    // Under a debt of months, Redis only estimates when a second ban may begin.
    let is_exact = |option: &&str| periods[0] != "month" || !option.starts_with("ban");
    let options: Vec<_> = options.into_iter().filter(|_| rng.bool()).filter(is_exact).collect();
    let [local, cluster] = periods.map(|period| {
        let plans = format!(
            "plan = 'arg:1'\nplans = {{ pro = {{ {} }}, staff = 'unlimited' }}",
            limits(pro, period)
        );
        let plans = if has_plans { &plans } else { "" };
        let (own, options) = (limits(limit, period), options.join("\n"));
        format!("name = 'it'\nkey = 'arg:0'\n{kind} = {{ {own}{more} }}\n{plans}\n{options}")
    });
    Case { local, cluster, limit, period: Duration::from_secs(seconds), has_plans }
}

/// The scripts count in microseconds.
fn close(one: Duration, other: Duration) -> bool {
    one.abs_diff(other) < ms(1)
}

fn same_refusal(local: &Refusal, cluster: &Refusal) -> bool {
    let retries = match (local.retry_after(), cluster.retry_after()) {
        (Some(one), Some(other)) => close(one, other),
        (one, other) => one == other,
    };
    retries && (local.reason(), local.is_final()) == (cluster.reason(), cluster.is_final())
}

fn same_budget(local: &BudgetStats, cluster: &BudgetStats) -> bool {
    let counts = |it: &BudgetStats| (it.limit, it.remaining, it.debt, it.ban.is_some());
    counts(local) == counts(cluster)
        && close(local.reset, cluster.reset)
        && close(local.ban.unwrap_or_default(), cluster.ban.unwrap_or_default())
}

struct Run<'a> {
    redis: &'a VirtualRedis,
    local: Sentinel,
    nodes: [Sentinel; 2],
    case: Case,
    key: String,
    plan: &'static str,
    now: Duration,
    /// Each with its node and its start.
    open: Vec<([Entry; 2], usize, Duration)>,
    history: Vec<String>,
}

impl Run<'_> {
    /// The rule, and the last steps.
    fn story(&self) -> String {
        let recent = &self.history[self.history.len().saturating_sub(50).max(1)..];
        format!("{}\n...\n{}", self.history[0], recent.join("\n"))
    }

    fn pause(&mut self, time: Duration) {
        self.redis.clock.advance(time);
        self.now += time;
    }

    /// A node's reading also waits for all that it has settled.
    async fn compare(&mut self, node: usize) {
        let read = async |sentinel: &Sentinel| {
            let budget = sentinel.budget("it", &self.key);
            if self.plan == "pro" { budget.plan("pro") } else { budget }.read().await.unwrap()
        };
        let (local, cluster) = (read(&self.local).await, read(&self.nodes[node]).await);
        assert!(same_budget(&local, &cluster), "{local:?}\n{cluster:?}\n{}", self.story());
    }

    async fn call(&mut self, node: usize, cost: u32, plan: &str) {
        self.history.push(format!("{:?}: node {node} calls at {cost} on {plan}", self.now));
        let enter =
            async |on: &Sentinel| on.enter("job").arg(&*self.key).arg(plan).cost(cost).await;
        match (enter(&self.local).await, enter(&self.nodes[node]).await) {
            (Ok(local), Ok(cluster)) => {
                self.history.push("  and passes".to_owned());
                self.open.push(([local, cluster], node, self.now));
            }
            (Err(local), Err(cluster)) if same_refusal(&local, &cluster) => {}
            (local, cluster) => panic!("{local:?}\n{cluster:?}\n{}", self.story()),
        }
    }

    async fn end(&mut self, place: usize, rng: &mut Rng) {
        let (entries, node, start) = self.open.remove(place);
        let (ending, real) =
            (rng.u8(..3), rng.bool().then(|| rng.u64(..=u64::from(3 * self.case.limit))));
        self.history
            .push(format!("{:?}: the call of {start:?} ends as {ending} at {real:?}", self.now));
        for entry in entries {
            real.into_iter().for_each(|cost| entry.charge(cost));
            match ending {
                0 => entry.succeed(),
                1 => entry.fail(),
                _ => drop(entry),
            }
        }
        self.compare(node).await;
    }

    async fn by_hand(&mut self, node: usize, rng: &mut Rng) {
        let (action, amount) = (rng.u8(..6), rng.u64(1..=u64::from(4 * self.case.limit)));
        self.history.push(format!("{:?}: node {node} does {action} with {amount}", self.now));
        for sentinel in [&self.local, &self.nodes[node]] {
            let budget = sentinel.budget("it", &self.key);
            let budget = if self.plan == "pro" { budget.plan("pro") } else { budget };
            match action {
                0 => budget.reset().await,
                1 | 2 => budget.grant(amount).await,
                3 => budget.charge(amount).await,
                4 => budget.ban(Duration::from_secs(amount)).await,
                _ => budget.unban().await,
            }
            .unwrap();
        }
    }

    async fn step(&mut self, rng: &mut Rng) {
        let part = [0, 0, rng.u32(..50), rng.u32(..600), rng.u32(..2500)][rng.usize(..5)];
        let pause = HALF_A_SECOND
            + ms((self.case.period * part / 1000).as_millis() as u64)
            + Duration::from_micros(rng.u64(..999));
        while let Some(old) = self.open.iter().position(|it| self.now + pause - it.2 > LONGEST_CALL)
        {
            self.end(old, rng).await;
        }
        self.pause(pause);
        let node = rng.usize(..2);
        match rng.u8(..12) {
            0 => self.by_hand(node, rng).await,
            1..=4 if !self.open.is_empty() => self.end(rng.usize(..self.open.len()), rng).await,
            _ => {
                let cost = if rng.bool() { 1 } else { rng.u32(..=self.case.limit + 1) };
                let plan =
                    if self.case.has_plans && rng.u8(..8) == 0 { "staff" } else { self.plan };
                for _ in 0..rng.u8(1..=3) {
                    self.call(node, cost, plan).await;
                }
            }
        }
        self.compare(node).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_nodes_give_one_local_rules_verdicts_retry_times_and_budgets() {
    let redis = VirtualRedis::start().await;
    let seeds = std::env::var("SENTINEL_SEEDS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let case = draw(rng);
        // Redis's time must stay within what its numbers hold exactly.
        redis.clock.set(Duration::ZERO);
        redis.clock.set_wall(UNIX_EPOCH + Duration::from_micros(redis_time(Duration::ZERO)));
        let nodes = [(); 2].map(|()| {
            let cluster = Rules::from_toml(&rules(&redis.url, &case.cluster)).unwrap();
            SentinelLayer::builder().clock(redis.clock.clone()).build(cluster).handle()
        });
        let local = format!("[[rule]]\nresource = 'job'\ncluster = false\n{}", case.local);
        let local = SentinelLayer::builder()
            .clock(redis.clock.clone())
            .build(Rules::from_toml(&local).unwrap());
        let mut run = Run {
            redis: &redis,
            local: local.handle(),
            nodes,
            key: seed.to_string(),
            plan: if case.has_plans && rng.bool() { "pro" } else { "none" },
            now: Duration::ZERO,
            open: Vec::new(),
            history: vec![format!("seed {seed}\n{}", case.cluster)],
            case,
        };
        for _ in 0..40 {
            run.step(rng).await;
        }
    }
}
