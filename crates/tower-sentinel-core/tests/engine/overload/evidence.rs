//! What the gates say of themselves.

use std::sync::{Arc, Mutex};

use tower_sentinel_core::Event;

use super::ADAPTIVE;
use super::service::{Flow, Service, Work};

type Heard = (bool, bool, String, Vec<String>, Vec<String>);

/// One client floods `/r1`, beside modest traffic to `/r0`.
fn flood(settings: &str) -> (Service, Arc<Mutex<Vec<Heard>>>, [Flow; 2]) {
    let mut service = Service::new(&format!("{ADAPTIVE}{settings}"), 4, 1);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let all = Arc::clone(&heard);
    service.rig.engine.subscribe(move |event, _| {
        if let Event::Overload { shedding, shadow, evidence, resources, clients, .. } = *event {
            let [resources, clients] =
                [resources, clients].map(|top| top.iter().map(|it| it.key.clone()).collect());
            all.lock().unwrap().push((shedding, shadow, evidence.to_owned(), resources, clients));
        }
    });
    let modest = Flow { clients: 0..200, ..Flow::new(150.0, Work::Fixed(0.01)) };
    let noisy = Flow { routes: 1..2, clients: 777..778, ..modest.times(20.0) };
    let calm = [modest.clone(), noisy.times(0.01)];
    service.offer(10, &calm).offer(10, &[modest, noisy]);
    (service, heard, calm)
}

#[test]
fn statistics_and_events_give_the_evidence_the_limit_the_routes_and_the_clients() {
    let (mut service, heard, calm) = flood("");
    let stats = service.rig.engine.stats();
    let (gate, seen) = (stats.rule("overload: downstream").unwrap(), &stats.overload.downstream);
    let limit = seen.as_ref().unwrap().limit;
    assert!(gate.shedding && (4..40).contains(&limit), "{seen:?}");
    assert!(gate.evidence.as_ref().unwrap().contains(&limit.to_string()), "{:?}", gate.evidence);
    assert_eq!((&*gate.top_resources[0].key, &*gate.top_keys[0].key), ("GET /r1", "0.0.3.9"));

    service.offer(20, &calm);
    let stats = service.rig.engine.stats();
    assert!(stats.overload.downstream.is_none());
    assert_eq!(stats.rule("overload: downstream").unwrap().evidence, None);
    let heard = heard.lock().unwrap();
    let [(true, false, evidence, ..), (false, false, _, resources, clients)] = &heard[..] else {
        panic!("{heard:?}")
    };
    assert!(evidence.contains("limit"), "{evidence}");
    assert_eq!((&*resources[0], &*clients[0]), ("GET /r1", "0.0.3.9"));
}

#[test]
fn a_shadow_says_when_it_would_have_begun_and_refuses_nothing() {
    let (service, heard, _) = flood("shadow = true\nmax_rate = '2000/s'");
    assert_eq!(service.share(0..20, |tally| tally.shed), 0.0);
    for name in ["overload: downstream", "overload: max_rate"] {
        let stats = service.rig.engine.stats();
        let gate = stats.rule(name).unwrap();
        assert!(gate.shadow && gate.shadow_refused > 1000 && gate.refused == 0, "{gate:?}");
    }
    let heard = heard.lock().unwrap();
    assert!(heard.len() >= 2 && heard.iter().all(|(_, is_shadow, ..)| *is_shadow), "{heard:?}");
}

#[test]
fn a_reload_that_removes_a_gate_ends_its_spell() {
    let (service, heard, _) = flood("");
    service.rig.engine.replace(crate::support::rules("rule = []"));
    assert_eq!(heard.lock().unwrap().iter().map(|it| it.0).collect::<Vec<_>>(), [true, false]);
}
