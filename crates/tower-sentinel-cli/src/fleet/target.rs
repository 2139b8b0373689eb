//! Which fleet a command is for.

use std::path::PathBuf;

use anyhow::Context;
use tower_sentinel::internal::{Fleet, Validated};
use tower_sentinel::rule::{Cluster, RedisUrls};
use tower_sentinel::{Loader, Rules};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// A node's rule file, whose [cluster] says where the fleet is [default: $SENTINEL_RULES, or ./sentinel.toml]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Redis's URL, in place of the file's. $SENTINEL_REDIS_URL keeps a password off the command line
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The namespace, in place of the file's
    #[arg(long)]
    namespace: Option<String>,
}

/// A fleet, and what is known of it without Redis.
pub(super) struct Place {
    pub(super) fleet: Fleet,
    pub(super) cluster: Cluster,
    /// A node's own rules, if a file was found.
    pub(super) file: Option<Rules>,
}

impl Target {
    fn file(&self) -> anyhow::Result<Option<Rules>> {
        let named = std::env::var_os("SENTINEL_RULES").filter(|paths| !paths.is_empty());
        let paths = match (&self.rules, named) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) => {
                Vec::from_iter(Some(PathBuf::from("sentinel.toml")).filter(|it| it.exists()))
            }
        };
        Ok((!paths.is_empty()).then(|| Loader::offline().files(paths)).transpose()?)
    }

    /// `pushed` has the say if it has a `[cluster]`, and no file is named.
    pub(super) fn open(&self, pushed: Option<&Rules>) -> anyhow::Result<Place> {
        let pushed =
            pushed.filter(|it| self.rules.is_none() && it.set().cluster != Cluster::default());
        let file = pushed.map_or_else(|| self.file(), |rules| Ok(Some(rules.clone())))?;
        let mut cluster =
            file.as_ref().map(|rules| rules.set().cluster.clone()).unwrap_or_default();
        cluster.redis = self.redis.as_deref().and_then(RedisUrls::from_list).or(cluster.redis);
        cluster.namespace = self.namespace.clone().or(cluster.namespace);
        let checked = Loader::new().shared_toml("rule = []", &cluster)?;
        let urls = checked.set().redis.as_ref().context(
            "no Redis is named; give --rules FILE with a [cluster], or --redis URL, or set $SENTINEL_REDIS_URL",
        )?;
        tower_sentinel_redis::check(urls, &cluster, false)?;
        Ok(Place { fleet: Fleet::open(urls, &cluster), cluster, file })
    }
}

impl Place {
    /// Reads a text of the fleet's. It needs none of the nodes' extractors.
    pub(super) fn load(&self, text: &str) -> anyhow::Result<Rules> {
        Ok(Loader::offline().shared_toml(text, &self.cluster)?)
    }

    /// The newest version's number and text.
    pub(super) async fn newest(&self) -> anyhow::Result<Option<(u64, String)>> {
        let Some(newest) = self.fleet.versions().await?.into_iter().next() else { return Ok(None) };
        Ok(Some((newest.number, self.fleet.text(newest.number).await?)))
    }

    pub(super) fn no_rules(&self) -> String {
        format!("the namespace {:?} has no shared rules", self.cluster.prefix())
    }
}
