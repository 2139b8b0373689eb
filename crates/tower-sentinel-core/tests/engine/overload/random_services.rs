//! The promises of `adaptive`, on services whose size, speed and routes are drawn from a seed.

use fastrand::Rng;

use super::ADAPTIVE;
use super::service::{Flow, MOST_ROUTES, Service, Work};

const SEEDS: u64 = 12;
/// Units of time: calm, then trouble, of which the end is judged.
const CALM: usize = 20;
const TROUBLE: usize = 35;
const JUDGED: std::ops::Range<usize> = CALM + 10..CALM + TROUBLE;

struct Draw {
    random: Rng,
    seed: u64,
    mean: f64,
    workers: usize,
    /// Seconds in a unit of time.
    unit: f64,
    /// As much as the pool can serve, over some number of routes.
    full: Flow,
}

impl Draw {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mean = 0.004 * 500f64.powf(random.f64());
        let workers = random.usize(3..40).min((600.0 * mean) as usize).max(2);
        let work = match random.bool() {
            true => Work::Exponential(mean),
            false => Work::Between(0.5 * mean, 1.5 * mean),
        };
        let routes = 1..1 + ((MOST_ROUTES - 1) as f64).powf(random.f64()) as usize;
        let full = Flow { routes, ..Flow::new(workers as f64 / mean, work) };
        Self { random, seed, mean, workers, unit: (10.0 * mean).max(1.0), full }
    }

    fn between(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * self.random.f64()
    }

    fn service(&mut self, settings: &str) -> Service {
        let (unit, patience) = (self.unit, (self.mean * self.between(20.0, 200.0)).max(0.3));
        let rules = format!("{ADAPTIVE}{settings}");
        Service { unit, patience, ..Service::new(&rules, self.workers, self.seed) }
    }

    fn surge(&mut self) -> Flow {
        let factor = self.between(2.0, 8.0);
        self.full.times(factor)
    }

    /// Traffic of the same size that needs no pool.
    fn unpooled(&self, work: Work) -> Flow {
        Flow { is_pooled: false, work, ..self.full.clone() }
    }
}

/// `measure` gives a share that must be at least `least` for every seed.
#[track_caller]
fn holds(least: f64, measure: impl Fn(&mut Draw) -> f64) {
    let shares = (0..SEEDS).map(|seed| (seed, measure(&mut Draw::new(seed))));
    let misses: Vec<_> = shares.filter(|(_, share)| share.is_nan() || *share < least).collect();
    assert!(misses.is_empty(), "below {least}, by seed: {misses:.3?}");
}

/// The share that was not shed, of `calm` and then `trouble`, where shedding could not help.
fn unharmed(draw: &mut Draw, calm: &[Flow], trouble: &[Flow]) -> f64 {
    let mut service = Service { patience: 20.0 * draw.unit, ..draw.service("") };
    1.0 - service.offer(CALM, calm).offer(TROUBLE, trouble).share(0..JUDGED.end, |it| it.shed)
}

#[test]
fn a_sick_shard_sheds_nothing() {
    holds(0.995, |draw| {
        let (share, hang) = (draw.between(0.05, 0.4), draw.unit * draw.between(0.5, 5.0));
        let well = draw.unpooled(draw.full.work);
        let sick = Flow { fails: true, ..draw.unpooled(Work::Fixed(hang)) };
        unharmed(draw, &[well.times(1.0)], &[well.times(1.0 - share), sick.times(share)])
    });
}

#[test]
fn bursts_at_half_the_capacity_shed_nothing() {
    holds(0.995, |draw| {
        let burst = 2 + (draw.between(0.05, 0.25) * draw.full.rate * draw.unit) as usize;
        let bursts = [Flow { burst, ..draw.full.times(0.5) }];
        unharmed(draw, &bursts, &bursts)
    });
}

#[test]
fn a_dependency_that_only_gets_slower_sheds_nothing() {
    holds(0.995, |draw| {
        let slower = Work::Exponential(draw.mean * draw.between(2.0, 15.0));
        unharmed(draw, &[draw.unpooled(draw.full.work)], &[draw.unpooled(slower)])
    });
}

#[test]
fn a_rise_within_the_capacity_sheds_nothing() {
    holds(0.995, |draw| unharmed(draw, &[draw.full.times(0.05)], &[draw.full.times(0.8)]));
}

#[test]
fn a_surge_is_served_at_capacity_whether_before_the_head_or_in_the_body() {
    for is_streamed in [false, true] {
        holds(0.9, |draw| {
            draw.full.is_streamed = is_streamed;
            let (calm, surge) = (draw.full.times(0.5), draw.surge());
            draw.service("").offer(CALM, &[calm]).offer(TROUBLE, &[surge]).goodput(JUDGED)
        });
    }
}

#[test]
fn a_start_under_overload_finds_the_capacity() {
    holds(0.9, |draw| {
        let surge = draw.surge();
        draw.service("").offer(JUDGED.end, &[surge]).goodput(JUDGED)
    });
}

#[test]
fn shedding_ends_with_the_surge() {
    holds(0.995, |draw| {
        let (calm, surge) = ([draw.full.times(0.6)], draw.surge());
        let mut service = draw.service("");
        service.offer(CALM, &calm).offer(15, &[surge]).offer(20, &calm).served(40..55, 0)
    });
}

/// The worse of what the pool served and what `modest` got, beside a `flood`.
fn beside_a_flood(draw: &mut Draw, settings: &str, modest: Flow, flood: Flow) -> f64 {
    let mut service = draw.service(settings);
    service.offer(CALM, &[modest.clone(), flood.times(0.01)]).offer(TROUBLE, &[modest, flood]);
    service.served(JUDGED, 0).min(service.goodput(JUDGED) + 0.09)
}

#[test]
fn a_higher_priority_gets_all_its_calls_under_a_flood_of_a_lower() {
    holds(0.99, |draw| {
        let modest = Flow { routes: 0..1, ..draw.full.times(0.4) };
        beside_a_flood(draw, "shed_last = ['/r0']", modest, draw.full.times(12.0))
    });
    holds(0.99, |draw| {
        let flood = Flow { routes: 0..1, ..draw.full.times(12.0) };
        beside_a_flood(draw, "shed_first = ['/r0']", draw.full.times(0.4), flood)
    });
}

#[test]
fn a_noisy_client_costs_the_others_nothing_unless_fairness_is_off() {
    let others = |draw: &mut Draw, settings| {
        let modest = Flow { clients: 1..300, ..draw.full.times(0.4) };
        beside_a_flood(draw, settings, modest, Flow { clients: 0..1, ..draw.full.times(10.0) })
    };
    holds(0.99, |draw| others(draw, ""));
    holds(0.5, |draw| 1.0 - others(draw, "fair_by = 'none'"));
}

#[test]
fn a_route_that_needs_no_pool_is_not_shed_with_those_that_do() {
    holds(0.99, |draw| {
        let bystander = Flow { routes: 0..1, ..draw.unpooled(draw.full.work) };
        let flood = draw.surge();
        beside_a_flood(draw, "", bystander, flood)
    });
}

#[test]
fn long_polls_are_neither_shed_nor_in_the_way() {
    holds(0.98, |draw| {
        let longest = draw.unit * draw.between(3.0, 15.0);
        let polls = Flow { routes: 0..1, ..draw.unpooled(Work::Between(longest / 2.0, longest)) };
        let flood = draw.surge();
        beside_a_flood(draw, "", polls.times(0.05), flood)
    });
}

#[test]
fn calls_that_hang_on_a_sick_shard_do_not_starve_an_overloaded_pool() {
    holds(0.85, |draw| {
        let (surge, hang) = (draw.surge(), draw.unit * draw.between(1.0, 5.0));
        let sick = Flow { fails: true, is_pooled: false, work: Work::Fixed(hang), ..surge.clone() };
        let calm = draw.full.times(0.5);
        draw.service("")
            .offer(CALM, &[calm])
            .offer(TROUBLE, &[surge, sick.times(0.4)])
            .goodput(JUDGED)
    });
}

#[test]
fn long_polls_whose_callers_leave_shed_nothing() {
    holds(0.995, |draw| {
        let (rate, patience) = (draw.between(1.0, 30.0), draw.between(5.0, 30.0));
        let polls = Flow::new(rate, Work::Exponential(patience * draw.between(0.5, 3.0)));
        let mut service = Service { patience, ..Service::new(ADAPTIVE, 100_000, draw.seed) };
        1.0 - service.offer(600, &[polls]).share(0..600, |it| it.shed)
    });
}

#[test]
fn a_burst_that_is_over_at_once_sheds_nothing_even_if_it_outlasts_the_grace() {
    holds(1.0, |draw| {
        let calm = [draw.full.times(0.2)];
        let mut service = Service { patience: 20.0 * draw.unit, ..draw.service("") };
        for _ in 0..4 {
            service.offer(10, &calm).at_once(3.0 * draw.unit * draw.full.rate, &draw.full);
        }
        1.0 - service.offer(10, &calm).share(0..50, |it| it.shed)
    });
}
