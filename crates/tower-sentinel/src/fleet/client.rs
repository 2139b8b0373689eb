//! A fleet's versions, nodes and statistics, for one of its nodes or for a tool.

use std::time::Duration;

use tower_sentinel_core::rule::{Cluster, RedisUrls, Version};
use tower_sentinel_core::stats::{NodeStats, Snapshot, Stats};
use tower_sentinel_redis::{Publication, Report, Store};

use super::card::Card;
use super::statistics;
use crate::fleet_error::{FleetError, check_author};
use crate::rules::{Rules, RulesError};

/// Redis keeps twenty.
const MOST_TEXT_BYTES: usize = 4 << 20;

/// One namespace of one Redis.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub(super) store: Store,
}

impl Fleet {
    /// Starts connecting in the background.
    pub fn open(urls: &RedisUrls, settings: &Cluster) -> Self {
        Self { store: Store::open(urls, settings) }
    }

    /// Newest first.
    pub async fn versions(&self) -> Result<Vec<Version>, FleetError> {
        self.store.versions().await.map_err(FleetError::Redis)
    }

    /// One version's.
    pub async fn text(&self, number: u64) -> Result<String, FleetError> {
        self.store
            .text(number)
            .await
            .map_err(FleetError::Redis)?
            .ok_or_else(|| FleetError::no_version(number))
    }

    /// Makes `text`, which gives `rules`, the newest version, if every live node could load it.
    pub async fn publish(
        &self,
        text: &str,
        rules: &Rules,
        author: &str,
        based_on: Option<u64>,
    ) -> Result<Version, FleetError> {
        self.check_on_nodes(rules).await?;
        self.add_version(text, author, based_on).await
    }

    /// Whether every live node that shares its rules could load these. Returns how many there are.
    pub async fn check_on_nodes(&self, rules: &Rules) -> Result<usize, FleetError> {
        let mut count = 0;
        for (card, silent_for) in self.cards().await? {
            let NodeStats { said, stale, .. } = NodeStats::new(card.standing, silent_for);
            if said.shares_rules && !stale {
                let refusal = |problem| {
                    RulesError::new(format_args!(
                        "node {:?} could not load this: {problem}",
                        said.name
                    ))
                };
                rules.check_extractors(&card.keys, &card.costs).map_err(refusal)?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// How many live nodes have a cluster rule.
    pub async fn count_nodes(&self) -> Result<u32, FleetError> {
        self.store.count_nodes().await.map_err(FleetError::Redis)
    }

    pub(super) async fn add_version(
        &self,
        text: &str,
        author: &str,
        based_on: Option<u64>,
    ) -> Result<Version, FleetError> {
        check_author(author)?;
        if text.len() > MOST_TEXT_BYTES {
            return Err(RulesError::new("shared rules may have at most 4 MiB").into());
        }
        match self.store.publish(text, author, based_on).await.map_err(FleetError::Redis)? {
            Publication::Done(version) => Ok(version),
            Publication::Outdated(newest) => Err(FleetError::Outdated(newest)),
        }
    }

    async fn cards(&self) -> Result<Vec<(Card, Duration)>, FleetError> {
        let members = self.store.members().await.map_err(FleetError::Redis)?;
        let ids: Vec<&str> = members.iter().map(|(id, _)| &**id).collect();
        let cards = self.store.reports(Report::Card, &ids).await.map_err(FleetError::Redis)?;
        let read = |(bytes, member): (&Vec<u8>, &(String, Duration))| {
            Some((serde_json::from_slice(bytes).ok()?, member.1))
        };
        Ok(cards.iter().zip(&members).filter_map(read).collect())
    }

    /// Those that have been heard from in the last half minute, by name.
    pub async fn nodes(&self) -> Result<Vec<NodeStats>, FleetError> {
        let cards = self.cards().await?.into_iter();
        let mut nodes: Vec<_> =
            cards.map(|(card, silent_for)| NodeStats::new(card.standing, silent_for)).collect();
        nodes.sort_by(|one, other| {
            (&one.said.name, one.silent_for).cmp(&(&other.said.name, other.silent_for))
        });
        Ok(nodes)
    }

    /// Of the node with this id or name, or else the sum of all that are not stale.
    pub async fn stats(&self, node: Option<&str>) -> Result<Stats, FleetError> {
        let nodes = self.nodes().await?;
        let is_wanted = |it: &&NodeStats| {
            node.map_or(!it.stale, |node| it.said.id == node || it.said.name == node)
        };
        let wanted =
            nodes.iter().filter(is_wanted).take(if node.is_some() { 1 } else { usize::MAX });
        let ids: Vec<&str> = wanted.map(|it| &*it.said.id).collect();
        let reports =
            self.store.reports(Report::Statistics, &ids).await.map_err(FleetError::Redis)?;
        let mut sum = Snapshot::sum(reports.iter().filter_map(|bytes| statistics::decode(bytes)))
            .ok_or_else(|| {
            let whose = node.map_or(String::new(), |node| format!(" called {node:?}"));
            FleetError::NotFound(format!("no node{whose} shares its statistics"))
        })?;
        sum.fleet.take_if(|_| node.is_none());
        Ok(sum)
    }
}
