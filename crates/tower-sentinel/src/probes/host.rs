//! CPU use relative to the container's quota, and the load average, from Linux's files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Host {
    root: PathBuf,
    meter: Option<Meter>,
    last: Option<(Instant, Duration)>,
}

/// The cgroup whose quota binds, or else our own.
#[derive(Debug)]
enum Meter {
    V2(PathBuf),
    /// The `cpu` controller's folder, and the `cpuacct` controller's.
    V1(PathBuf, PathBuf),
}

fn read(path: PathBuf) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}

impl Meter {
    /// In cores. It is read each time, since an orchestrator can change it in place.
    fn quota(&self) -> Option<f64> {
        let (quota, period) = match self {
            Self::V2(group) => {
                let text = read(group.join("cpu.max"))?;
                let (quota, period) = text.split_once(' ')?;
                (first_number(quota)?, first_number(period)?)
            }
            Self::V1(group, _) => (
                first_number(&read(group.join("cpu.cfs_quota_us"))?)?,
                first_number(&read(group.join("cpu.cfs_period_us"))?)?,
            ),
        };
        (quota > 0.0 && period > 0.0).then(|| quota / period)
    }

    fn used(&self) -> Option<Duration> {
        match self {
            Self::V2(group) => {
                let stat = read(group.join("cpu.stat"))?;
                stat.lines()
                    .find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok())
                    .map(Duration::from_micros)
            }
            Self::V1(_, accounts) => {
                read(accounts.join("cpuacct.usage"))?.trim().parse().ok().map(Duration::from_nanos)
            }
        }
    }
}

impl Host {
    pub(super) fn find() -> Self {
        let mut host = Self::under(Path::new("/"));
        if host.meter.is_none() {
            tracing::error!(target: "tower_sentinel", "no cgroup gives this process's CPU use, so `max_cpu` refuses nothing");
        }
        host.cpu();
        host
    }

    /// A container often sees only the end of its cgroup's path, and a parent may hold the quota,
    /// so every ancestor that exists is a candidate.
    fn under(root: &Path) -> Self {
        let (mount, memberships) =
            (root.join("sys/fs/cgroup"), read(root.join("proc/self/cgroup")).unwrap_or_default());
        let mut meters = Vec::new();
        for line in memberships.lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { continue };
            for group in Path::new(path.trim_start_matches('/')).ancestors() {
                if controllers.is_empty() {
                    meters.push(Meter::V2(mount.join(group)));
                } else if controllers.split(',').any(|name| name == "cpu") {
                    meters.push(Meter::V1(
                        mount.join("cpu").join(group),
                        mount.join("cpuacct").join(group),
                    ));
                }
            }
        }
        let quota = |meter: &Meter| meter.quota().unwrap_or(f64::INFINITY);
        let meter = meters
            .into_iter()
            .filter(|meter| meter.used().is_some())
            .min_by(|a, b| quota(a).total_cmp(&quota(b)));
        Self { root: root.to_owned(), meter, last: None }
    }

    /// The share of the quota used since the last call; with no quota, of the cores we may run on.
    pub(super) fn cpu(&mut self) -> Option<f64> {
        let meter = self.meter.as_ref()?;
        let (now, used) = (Instant::now(), meter.used()?);
        let (then, used_then) = self.last.replace((now, used))?;
        let cores = meter.quota().or_else(|| {
            std::thread::available_parallelism().ok().map(|cores| cores.get() as f64)
        })?;
        let elapsed = Some((now - then).as_secs_f64()).filter(|elapsed| *elapsed > 0.0)?;
        Some((used.saturating_sub(used_then).as_secs_f64() / elapsed / cores).min(1.0))
    }

    pub(super) fn load(&self) -> Option<f64> {
        first_number(&read(self.root.join("proc/loadavg"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            std::fs::write(root.join(name), text).unwrap();
        }
    }

    async fn cpu_over_a_second(before: &[(&str, &str)], after: &[(&str, &str)]) -> Option<f64> {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), before);
        let mut host = Host::under(root.path());
        assert_eq!(host.cpu(), None);
        tokio::time::advance(Duration::from_secs(1)).await;
        write(root.path(), after);
        host.cpu()
    }

    #[tokio::test(start_paused = true)]
    async fn a_quarter_core_all_used_reads_as_full_under_cgroup_v2() {
        let before = [
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/cpu.max", "25000 100000\n"),
            ("sys/fs/cgroup/cpu.stat", "usage_usec 1000000\nuser_usec 5\n"),
        ];
        assert_eq!(
            cpu_over_a_second(&before, &[("sys/fs/cgroup/cpu.stat", "usage_usec 1250000\n")]).await,
            Some(1.0)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_parents_quota_binds_when_our_own_group_has_none() {
        let before = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/pod/app/cpu.stat", "usage_usec 0\n"),
            ("sys/fs/cgroup/pod/cpu.max", "200000 100000\n"),
            ("sys/fs/cgroup/pod/cpu.stat", "usage_usec 0\n"),
        ];
        assert_eq!(
            cpu_over_a_second(&before, &[("sys/fs/cgroup/pod/cpu.stat", "usage_usec 500000\n")])
                .await,
            Some(0.25)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn cgroup_v1_is_read_where_the_container_sees_only_its_own_group() {
        let before = [
            ("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "25000\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
            ("sys/fs/cgroup/cpuacct/cpuacct.usage", "0\n"),
        ];
        assert_eq!(
            cpu_over_a_second(&before, &[("sys/fs/cgroup/cpuacct/cpuacct.usage", "125000000\n")])
                .await,
            Some(0.5)
        );
    }
}
