//! Finding the masters behind a list of addresses: one server, a Redis Cluster or Redis Sentinels.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, FromRedisValue, RedisConnectionInfo, Value};
use tower_sentinel_core::rule::Cluster;

use crate::address::Address;
use crate::connection::{Connection, connect_limit, probe, server_failure, within};

pub(crate) const SLOTS: usize = 16384;

/// For a key with no braces.
pub(crate) fn slot_of(key: &str) -> usize {
    const XMODEM: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
    usize::from(XMODEM.checksum(key.as_bytes())) % SLOTS
}

pub(crate) enum Topology {
    Single(Address),
    /// The master that this Sentinel names.
    Watched {
        master: Address,
        sentinel: Address,
    },
    Sharded {
        masters: Vec<(RangeInclusive<usize>, Address)>,
        replicas: Vec<Address>,
    },
}

/// Asks in turn, until one knows. One that is slow does not hold up the next.
pub(crate) async fn discover(contacts: &[Address], settings: &Cluster) -> Result<Topology, String> {
    let (limit, mut unasked) = (connect_limit(settings), contacts.iter());
    let (mut asked, mut errors) = (FuturesUnordered::new(), Vec::new());
    loop {
        asked.extend(unasked.next().map(|contact| within(limit, contact, ask(contact, settings))));
        match tokio::time::timeout(limit / 4, asked.next()).await {
            Ok(Some(Ok(topology))) => return Ok(topology),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => break,
            Err(_) => {}
        }
    }
    errors.sort();
    Err(errors.join("; "))
}

async fn ask(contact: &Address, settings: &Cluster) -> Result<Topology, String> {
    let refusal = match Connection::open(contact, settings).await {
        Ok(connection) => return ask_over(connection, contact, settings).await,
        Err(error) if error.is_io_error() => return Err(error.to_string()),
        Err(error) => error.to_string(),
    };
    // A Sentinel has no databases, and may have no password though its master has.
    for login in [contact.info.redis_settings().clone().set_db(0), RedisConnectionInfo::default()] {
        if let Ok(connection) = Connection::open(&contact.with_settings(login), settings).await
            && let Ok([Value::Array(masters)]) =
                connection.clone().send([list_masters()]).await.as_deref()
        {
            return watched(masters, connection, contact, settings).await;
        }
    }
    Err(refusal)
}

fn list_masters() -> Cmd {
    redis::cmd("SENTINEL").arg("MASTERS").clone()
}

/// Masters get the credentials of `contact`.
async fn ask_over(
    connection: Connection,
    contact: &Address,
    settings: &Cluster,
) -> Result<Topology, String> {
    // INFO would tell too, but common ACLs forbid it.
    let questions = [redis::cmd("CLUSTER").arg("SLOTS").clone(), list_masters(), probe(settings)];
    let answers = connection.clone().send(questions).await;
    match &answers.map_err(|error| error.to_string())?[..] {
        [Value::Array(ranges), ..] => {
            sharded(ranges, contact).ok_or_else(|| "the cluster has no master".to_owned())
        }
        [_, Value::Array(masters), _] => watched(masters, connection, contact, settings).await,
        [.., probed] => match (server_failure(probed), &settings.sentinel_master) {
            (Some(error), _) => Err(error),
            (None, Some(_)) => {
                Err("it is no Redis Sentinel, and `sentinel_master` is set".to_owned())
            }
            (None, None) => Ok(Topology::Single(contact.clone())),
        },
        [] => Err("no answer".to_owned()),
    }
}

fn read<T: FromRedisValue>(value: &Value) -> Option<T> {
    T::from_redis_value_ref(value).ok()
}

fn sharded(ranges: &[Value], contact: &Address) -> Option<Topology> {
    let server = |value: &Value| {
        let [host, port, ..] = value.as_sequence()? else { return None };
        Some(contact.beside(&read::<String>(host).unwrap_or_default(), read(port)?))
    };
    let (mut masters, mut replicas) = (Vec::new(), Vec::new());
    for range in ranges {
        let [first, last, master, others @ ..] = range.as_sequence()? else { return None };
        masters.push((read(first)?..=read(last)?, server(master)?));
        replicas.extend(others.iter().filter_map(server));
    }
    (!masters.is_empty()).then_some(Topology::Sharded { masters, replicas })
}

async fn watched(
    masters: &[Value],
    connection: Connection,
    contact: &Address,
    settings: &Cluster,
) -> Result<Topology, String> {
    let name_of = |master| read::<HashMap<String, String>>(master)?.remove("name");
    let mut names: Vec<String> = masters.iter().filter_map(name_of).collect();
    names.sort();
    let name = match (&settings.sentinel_master, &names[..]) {
        (Some(name), _) if names.contains(name) => name,
        (None, [only]) => only,
        _ => {
            return Err(format!(
                "this Redis Sentinel watches {names:?}; set `sentinel_master` to one of them"
            ));
        }
    };
    // Unlike the list, this changes as soon as a replica has been promoted.
    let question = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).clone();
    let answers = connection.send([question]).await.map_err(|error| error.to_string())?;
    let (host, port): (String, u16) =
        answers.first().and_then(read).ok_or_else(|| format!("it has no address for {name:?}"))?;
    Ok(Topology::Watched { master: contact.beside(&host, port), sentinel: contact.clone() })
}
