//! `push`, `pull`, `versions` and `rollback`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use similar::TextDiff;
use tower_sentinel::Rules;
use tower_sentinel::internal::{Validated, without_cluster};
use tower_sentinel::stats::NodeStats;

use super::target::{Place, Target};
use crate::lint;
use crate::words::counted;

/// `pull` starts a text with this and its number, and `push` takes the line off again.
const PULLED: &str = "# sentinelctl: based on version ";
/// Nodes are asked this often whether they have a new version, and so many times.
const ASKING: (Duration, u32) = (Duration::from_millis(50), 100);

#[derive(clap::Args)]
pub(crate) struct Edit {
    /// Refuse unless this is the newest version [default: the one that `pull` noted in the file]
    #[arg(long, value_name = "VERSION")]
    based_on: Option<u64>,
    /// Who makes the change [default: $USER]
    #[arg(long)]
    author: Option<String>,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Go on though budgets would start again
    #[arg(long)]
    allow_restart: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn push(
    rules: &Rules,
    edit: &Edit,
    output: &mut impl Write,
) -> anyhow::Result<()> {
    let (place, whole) = (edit.target.open(Some(rules))?, without_cluster(rules)?);
    let noted = |line: &str| line.trim().strip_prefix(PULLED)?.parse::<u64>().ok();
    let text: String = whole.split_inclusive('\n').filter(|line| noted(line).is_none()).collect();
    publish(
        &place,
        &text,
        edit.based_on.or_else(|| rules.to_toml().lines().find_map(noted)),
        edit,
        output,
    )
    .await
}

pub(crate) async fn roll_back(
    number: Option<u64>,
    edit: &Edit,
    output: &mut impl Write,
) -> anyhow::Result<()> {
    let place = edit.target.open(None)?;
    let versions = place.fleet.versions().await?;
    let newest = versions.first().with_context(|| place.no_rules())?.number;
    let number =
        number.or(versions.get(1).map(|it| it.number)).context("there is no earlier version")?;
    publish(&place, &place.fleet.text(number).await?, edit.based_on.or(Some(newest)), edit, output)
        .await
}

async fn publish(
    place: &Place,
    text: &str,
    based_on: Option<u64>,
    edit: &Edit,
    output: &mut impl Write,
) -> anyhow::Result<()> {
    let (rules, (newest, old)) = (place.load(text)?, place.newest().await?.unwrap_or_default());
    if old == text {
        return Ok(writeln!(output, "ok: version {newest} has this text already")?);
    }
    let lines = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&*old, text);
    write!(output, "{}", lines.unified_diff().header(&format!("version {newest}"), "new"))?;
    let restarts = place.load(&old).map(|old| rules.restarts_from(&old)).unwrap_or_default();
    for warning in lint::warnings(rules.set()).iter().chain(&restarts) {
        writeln!(output, "warning: {warning}")?;
    }
    output.flush()?;
    if let Some(number) = based_on.filter(|number| *number != newest) {
        bail!(
            "this is based on version {number}, and the newest is {newest}; pull again, or give --based-on {newest} to overwrite it"
        );
    }
    if edit.dry_run {
        return Ok(writeln!(output, "ok: nothing was changed")?);
    }
    ensure!(
        restarts.is_empty() || edit.allow_restart,
        "budgets would start again, so nothing was changed; to go on, give --allow-restart"
    );
    let user = || std::env::var("USER").ok().filter(|user| !user.trim().is_empty());
    let author = edit.author.clone().or_else(user).unwrap_or_else(|| "sentinelctl".to_owned());
    let number = place.fleet.publish(text, &rules, &author, Some(newest)).await?.number;
    confirm(place, number, output).await
}

/// Waits for the live nodes to take the version.
async fn confirm(place: &Place, number: u64, output: &mut impl Write) -> anyhow::Result<()> {
    let (mut nodes, is_behind) = (Vec::new(), |node: &&NodeStats| node.said.version < Some(number));
    for _ in 0..ASKING.1 {
        nodes = place.fleet.nodes().await.with_context(|| {
            format!("version {number} is stored, and the nodes cannot be asked")
        })?;
        nodes.retain(|node| node.said.shares_rules && !node.stale);
        if !nodes.iter().any(|node| is_behind(&node)) {
            break;
        }
        tokio::time::sleep(ASKING.0).await;
    }
    let explain = |node: &NodeStats| {
        format!(
            "\n  {:?}: {:?}",
            node.said.name,
            node.said.error.as_deref().unwrap_or("it has not answered")
        )
    };
    let behind: String = nodes.iter().filter(is_behind).map(explain).collect();
    ensure!(behind.is_empty(), "version {number} is stored, and not in force on:{behind}");
    if nodes.is_empty() {
        writeln!(
            output,
            "warning: no live node of the namespace {:?} has share = [\"rules\"]",
            place.cluster.prefix()
        )?;
    }
    Ok(writeln!(
        output,
        "ok: version {number} is in force on {}",
        counted(nodes.len() as u64, "node")
    )?)
}

pub(crate) async fn pull(
    number: Option<u64>,
    target: &Target,
    output: &mut impl Write,
) -> anyhow::Result<()> {
    let place = target.open(None)?;
    let (newest, text) = place.newest().await?.with_context(|| place.no_rules())?;
    let text = match number {
        Some(number) => place.fleet.text(number).await?,
        None => text,
    };
    Ok(write!(output, "{PULLED}{newest}\n{text}")?)
}

pub(crate) async fn versions(target: &Target, output: &mut impl Write) -> anyhow::Result<()> {
    let place = target.open(None)?;
    let (versions, mut nodes) = (place.fleet.versions().await?, place.fleet.nodes().await?);
    ensure!(!versions.is_empty(), place.no_rules());
    nodes.retain(|node| !node.stale);
    for version in versions {
        let count = nodes.iter().filter(|node| node.said.version == Some(version.number)).count();
        let in_force = if count > 0 {
            format!("  in force on {}", counted(count as u64, "node"))
        } else {
            String::new()
        };
        writeln!(
            output,
            "{:>4}  {}  {}{in_force}",
            version.number,
            version.date(),
            version.author.escape_debug()
        )?;
    }
    for node in nodes.iter().map(|node| &node.said) {
        let differs = node.file_differs.then_some("its own file differs from the version in force");
        let mut problems = node.error.as_deref().into_iter().chain(differs);
        problems.try_for_each(|problem| {
            writeln!(output, "note: {:?}: {}", node.name, problem.replace(char::is_control, " "))
        })?;
    }
    Ok(())
}
