//! Orders as calls of their budgets' scripts. An order's keys are of one slot, so Redis Cluster can
//! spread a rule's budgets over all its masters.

use std::mem::discriminant;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script, Value};
use tower_sentinel_core::cluster::{Amendment, Ask, Edit, Order, Parcel, Reply, Terms};

struct Strategy {
    /// The part of its keys' names after the namespace. Raise the version there if what a key holds
    /// changes its meaning.
    folder: &'static str,
    source: &'static str,
    hash: String,
}

macro_rules! strategy {
    ($version:literal, $name:literal) => {{
        static STRATEGY: LazyLock<Strategy> = LazyLock::new(|| {
            let source = concat!(
                include_str!("lua/opening.lua"),
                include_str!(concat!("lua/", $name, ".lua")),
                include_str!("lua/closing.lua")
            );
            let hash = Script::new(source).get_hash().to_owned();
            Strategy { folder: concat!(":", $version, ":", $name, ":"), source, hash }
        });
        &STRATEGY
    }};
}

fn strategy(terms: &Terms) -> &'static Strategy {
    match terms {
        Terms::Window { .. } => strategy!("v1", "window"),
        Terms::Bucket { .. } => strategy!("v1", "bucket"),
        Terms::Queue { .. } => strategy!("v1", "queue"),
        Terms::Quota { .. } => strategy!("v2", "quota"),
        Terms::Concurrency { .. } => strategy!("v2", "concurrency"),
    }
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

/// A script unpacks these in one step, where it would parse text number by number.
fn pack(packed: &mut Vec<u8>, numbers: &[f64]) {
    numbers.iter().for_each(|number| packed.extend(number.to_le_bytes()));
}

/// The name of the key that holds an order's count.
pub(crate) fn key(order: &Order, namespace: &str) -> String {
    let mut key = String::with_capacity(namespace.len() + 48);
    key.extend([namespace, strategy(&order.terms).folder]);
    let digits = order.digest.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    key.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
    key
}

/// An order, with what its script must know of the node.
pub(crate) struct Call {
    pub(crate) order: Order,
    pub(crate) node: u64,
    pub(crate) nodes: u32,
}

/// One call for orders that [share a script](Call::shares_script), each with its key. Its reply is a
/// list.
///
/// After a restart or SCRIPT FLUSH, EVAL follows the key. SCRIPT LOAD would need every master.
pub(crate) fn command(calls: &[(&Call, &str)], namespace: &str, with_source: bool) -> Cmd {
    let mut command = Cmd::with_capacity(3 + 5 * calls.len(), 320 * calls.len());
    let Some(strategy) = calls.first().map(|(call, _)| strategy(&call.order.terms)) else {
        return command;
    };
    match with_source {
        true => command.arg("EVAL").arg(strategy.source),
        false => command.arg("EVALSHA").arg(&strategy.hash),
    };
    command.arg(
        2 * calls.len() + calls.iter().filter(|(call, _)| call.order.parcel.is_some()).count(),
    );
    for (call, key) in calls {
        // The braces put these in the count's slot.
        command.arg(key).arg([namespace, ":v2:account:{", key, "}"].concat());
        if call.order.parcel.is_some() {
            command.arg(format!("{namespace}:v2:receipt:{{{key}}}:{:x}", call.node));
        }
    }
    calls.iter().for_each(|(call, _)| _ = command.arg(call.arguments()).arg(call.amendments()));
    command
}

impl Call {
    pub(crate) fn shares_script(&self, other: &Self) -> bool {
        discriminant(&self.order.terms) == discriminant(&other.order.terms)
    }

    fn amendments(&self) -> Vec<u8> {
        let mut packed = Vec::new();
        if let Some(Parcel { serial, amendments }) = &self.order.parcel {
            pack(&mut packed, &[*serial as f64]);
            for Amendment { edit, amount, ticket } in &**amendments {
                pack(&mut packed, &[code(*edit), *amount as f64, *ticket as f64]);
            }
        }
        packed
    }

    fn arguments(&self) -> Vec<u8> {
        let Order { terms, demand, plan, ban, reserves, serial, .. } = &self.order;
        let ask = match demand.ask {
            Ask::Nothing => 0,
            Ask::Room => 1,
            Ask::Tokens => 2,
        };
        let (life, ban) = (micros(demand.life).ceil() as u64, micros(*ban).ceil() as u64);
        let (nodes, reserves) = (self.nodes.into(), (*reserves).into());
        let common =
            [ask, demand.least, demand.needed, demand.extra, life, nodes, ban, reserves, *plan];
        let mut packed = Vec::with_capacity(15 * 8);
        let mut add = |numbers: &[f64]| pack(&mut packed, numbers);
        add(&common.map(|number| number as f64));
        match *terms {
            Terms::Window { limit, period } => add(&[limit as f64, micros(period).ceil()]),
            Terms::Bucket { per_second, burst } => add(&[per_second / 1e6, burst]),
            Terms::Queue { gap_seconds, longest_wait } => {
                add(&[gap_seconds * 1e6, micros(longest_wait)])
            }
            Terms::Quota { limit, mean_period, bounds } => {
                add(&[limit as f64, micros(mean_period)]);
                add(&bounds.map(|bound| bound.as_micros() as f64));
            }
            Terms::Concurrency { limit } => {
                add(&[limit, self.node, *serial, demand.held, demand.wanted].map(|it| it as f64));
            }
        }
        packed
    }
}

fn code(edit: Edit) -> f64 {
    match edit {
        Edit::Refund => 0.0,
        Edit::Return => 1.0,
        Edit::Count => 2.0,
        Edit::Charge => 3.0,
        Edit::Grant => 4.0,
        Edit::Reset => 5.0,
        Edit::Ban => 6.0,
        Edit::Release => 7.0,
    }
}

pub(crate) fn read_reply(value: &Value) -> Option<Reply> {
    let Value::BulkString(bytes) = value else { return None };
    let numbers = <[[u8; 8]; 11]>::try_from(bytes.as_chunks().0).ok()?.map(f64::from_le_bytes);
    let [granted, wait, life, ticket, lease_ticket, remaining, reset, debt, ban, begins_ban, plan] =
        numbers;
    let time = |micros: f64| Duration::from_micros(micros.ceil() as u64);
    Some(Reply {
        granted: (granted >= 0.0).then_some(granted as u64),
        wait: time(wait),
        life: time(life),
        ticket: ticket as u64,
        lease_ticket: lease_ticket as u64,
        remaining: remaining as u64,
        reset: time(reset),
        debt: debt as u64,
        ban: time(ban),
        begins_ban: begins_ban > 0.0,
        plan: plan as u64,
    })
}
