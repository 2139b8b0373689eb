//! Redis Cluster and Redis Sentinel, through failovers and moves.

use tower_sentinel::{Reason, Sentinel};
use tower_sentinel_tests::redis_server::{RedisServer, wait};
use tower_sentinel_tests::*;

use crate::cluster::{admitted, rules};
use crate::cluster_budgets::{LOGIN, remaining};
use crate::cluster_faults::state;

const THREE: &str = "name = 'it'\nkey = 'arg:0'\non_outage = 'refuse'\nwindow = { rate = '3/h' }";

/// Why each of 30 keys, which fall on all masters, is refused.
async fn reasons(node: &Sentinel) -> Vec<Option<Reason>> {
    let calls = (0..30).map(|key| node.enter("job").arg(key.to_string()).cost(3));
    futures_util::future::join_all(calls)
        .await
        .into_iter()
        .map(|it| it.err().map(|it| it.reason()))
        .collect()
}

fn has_copied(replica: &RedisServer, master: &RedisServer) -> bool {
    let is_linked = replica.run::<String>("INFO replication").contains("master_link_status:up");
    is_linked && replica.run::<u64>("DBSIZE") == master.run::<u64>("DBSIZE")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_cluster_is_found_under_narrow_acls() {
    for acl in ["+@all -@dangerous", "+@all -@dangerous -cluster"] {
        let masters = RedisServer::start_cluster();
        masters
            .iter()
            .for_each(|master| master.run(&format!("ACL SETUSER app on >pw ~sentinel:* {acl}")));
        let node = |at: usize, fields| {
            layer(&rules(&masters[at].url().replace("//", "//app:pw@"), fields)).handle()
        };
        assert_eq!(reasons(&node(0, THREE)).await, [None; 30], "{acl}");
        assert_eq!(reasons(&node(1, THREE)).await, [Some(Reason::Rate); 30], "{acl}");
        // A settlement touches the count, the account and the receipt.
        let node = node(2, LOGIN);
        for key in (100..110).map(|key| key.to_string()) {
            node.enter("job").arg(&*key).await.unwrap().succeed();
            assert_eq!(remaining(&node, &key).await, 5);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_dead_master_concerns_its_own_keys_and_its_replica_takes_over() {
    let mut masters = RedisServer::start_cluster();
    let bus = free_port().to_string();
    let replica = RedisServer::start(&["--cluster-enabled", "yes", "--cluster-port", &bus]);
    masters[0].run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", replica.port));
    let id: String = masters[0].run("CLUSTER MYID");
    wait(|| redis::cmd("CLUSTER").arg(("REPLICATE", &id)).exec(&mut replica.connect()).is_ok());
    // It takes over only the slots that it has heard of.
    wait(|| replica.run::<String>("CLUSTER INFO").contains("cluster_slots_ok:16384"));
    let node = layer(&rules(&masters[0].url(), THREE)).handle();
    assert_eq!(reasons(&node).await, [None; 30]);
    wait(|| has_copied(&replica, &masters[0]));
    wait(|| masters[1..].iter().all(|it| it.run::<String>("CLUSTER NODES").contains("slave")));

    masters[0].stop();
    until("the loss is known", async || !state(&node).connected).await;
    let before = state(&node).fetches;
    let fresh = (100..160).map(|key| node.enter("job").arg(key.to_string()));
    let passed = futures_util::future::join_all(fresh).await.iter().flatten().count();
    assert!((25..55).contains(&passed) && state(&node).fetches >= before + 60, "{passed}");
    assert!(state(&node).error.unwrap().contains(&masters[0].port.to_string()));

    replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
    until("it has followed", async || state(&node).connected).await;
    assert_eq!(reasons(&node).await, [Some(Reason::Rate); 30]);
    assert_eq!(state(&node).outages, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_call_waits_while_its_slot_is_moved() {
    let masters = RedisServer::start_cluster();
    let node = frozen(&rules(&masters[0].url(), THREE)).0.handle();
    assert_eq!(admitted(&node, "a", 2).await, 2);
    let budgets = |master: &RedisServer| master.run::<Vec<String>>("KEYS *window*");
    let from = masters.iter().position(|master| !budgets(master).is_empty()).unwrap();
    let (from, to) = (&masters[from], &masters[(from + 1) % 3]);
    let (key, id) =
        (budgets(from).remove(0), |master: &RedisServer| master.run::<String>("CLUSTER MYID"));
    // The move's new epoch must be the highest.
    wait(|| {
        masters
            .iter()
            .all(|it| it.run::<String>("CLUSTER INFO").contains("cluster_current_epoch:3"))
    });
    let slot: u16 = from.run(&format!("CLUSTER KEYSLOT {key}"));
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
    let others = masters.iter().filter(|master| master.port != to.port);
    let finish = async {
        tokio::time::sleep(ms(50)).await;
        [to].into_iter()
            .chain(others)
            .for_each(|master| master.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to))));
    };
    assert_eq!(tokio::join!(admitted(&node, "a", 5), finish).0, 1, "{:?}", state(&node));
    assert_eq!((state(&node).outages, state(&node).unanswered), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_node_follows_redis_sentinel_to_a_new_master() {
    let mut master = RedisServer::start(&[]);
    let port = master.port.to_string();
    let replica = RedisServer::start(&["--replicaof", "127.0.0.1", &port]);
    // The masters know a user that the Sentinel does not.
    [&master, &replica].iter().for_each(|it| it.run("ACL SETUSER app on >pw ~* +@all"));
    wait(|| has_copied(&replica, &master));
    let watch = format!(
        "sentinel monitor shop 127.0.0.1 {port} 1\nsentinel down-after-milliseconds shop 2000\nsentinel failover-timeout shop 3000\n"
    );
    let sentinel = RedisServer::start_sentinel(&watch);
    let url = sentinel.url().replace("//", "//app:pw@") + "/2";
    let dead = format!("redis://127.0.0.1:{}", free_port());
    let node =
        layer(&rules(&url, THREE).replace(&format!("'{url}'"), &format!("['{dead}', '{url}']")))
            .handle();
    assert_eq!(reasons(&node).await, [None; 30]);
    let keys = |server: &RedisServer| {
        server.run::<String>("INFO keyspace").split("db2:keys=").nth(1).map(|it| it[..2].to_owned())
    };
    wait(|| keys(&replica).is_some() && keys(&replica) == keys(&master));
    wait(|| {
        format!("{:?}", sentinel.run::<redis::Value>("SENTINEL REPLICAS shop")).contains("\"ok\"")
    });

    master.stop();
    until("the loss is known", async || !state(&node).connected).await;
    until("it has followed", async || state(&node).connected).await;
    assert_eq!(reasons(&node).await, [Some(Reason::Rate); 30]);

    sentinel.run::<()>(&format!("SENTINEL MONITOR other 127.0.0.1 {} 1", free_port()));
    let unsure = layer(&rules(&url, THREE)).handle();
    let asks = async || {
        state(&unsure)
            .error
            .is_some_and(|it| it.contains("[\"other\", \"shop\"]; set `sentinel_master`"))
    };
    until("it asks which master", asks).await;
    let told =
        layer(&rules(&url, THREE).replace("timeout", "sentinel_master = 'shop', timeout")).handle();
    assert_eq!(reasons(&told).await, [Some(Reason::Rate); 30]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_list_leads_past_a_replica_to_its_master() {
    let master = RedisServer::start(&[]);
    let replica = RedisServer::start(&["--replicaof", "127.0.0.1", &master.port.to_string()]);
    let text =
        rules("URLS", THREE).replace("'URLS'", &format!("{:?}", [replica.url(), master.url()]));
    assert_eq!(admitted(&layer(&text).handle(), "a", 5).await, 3);
}

#[test]
fn the_variable_takes_a_list_and_a_password_may_hold_its_separators() {
    let read =
        |text| tower_sentinel::rule::RedisUrls::from_list(text).map(|urls| urls.expose().join("|"));
    assert_eq!(
        read(" redis://a:1,rediss://:p,w@b:2 ,\n REDIS://c\n").unwrap(),
        "redis://a:1|rediss://:p,w@b:2|REDIS://c"
    );
    assert_eq!([read(""), read(" ")], [None, None]);
}
