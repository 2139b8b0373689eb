//! The process's own CPU use, against what it may use, and the load average, from Linux's files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Host {
    root: PathBuf,
    /// Each cgroup that may hold a quota for us.
    groups: Vec<PathBuf>,
    last: Option<(Instant, Duration)>,
}

fn read(path: PathBuf) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}

/// In cores, under cgroup v2 or v1.
fn quota(group: &Path) -> Option<f64> {
    let v2 = read(group.join("cpu.max")).and_then(|text| {
        let (quota, period) = text.split_once(' ')?;
        first_number(quota).zip(first_number(period))
    });
    let number = |file| first_number(&read(group.join(file))?);
    let (quota, period) =
        v2.or_else(|| number("cpu.cfs_quota_us").zip(number("cpu.cfs_period_us")))?;
    (quota > 0.0 && period > 0.0).then(|| quota / period)
}

/// The CPU time of all the process's threads.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn own_use() -> Option<Duration> {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().ok()
}

/// Rules that need it do not load here.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn own_use() -> Option<Duration> {
    None
}

impl Host {
    pub(super) fn find() -> Self {
        let mut host = Self::under(Path::new("/"));
        host.cpu();
        host
    }

    /// A container often sees only the end of its cgroup's path, and a parent may hold the quota,
    /// so every ancestor is a candidate.
    fn under(root: &Path) -> Self {
        let (mount, mut groups) = (root.join("sys/fs/cgroup"), Vec::new());
        for line in read(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { continue };
            if let Some(folder) = controllers.split(',').find(|name| ["", "cpu"].contains(name)) {
                let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
                groups.extend(ancestors.map(|group| mount.join(folder).join(group)));
            }
        }
        Self { root: root.to_owned(), groups, last: None }
    }

    /// The smaller of the quota and the cores that we may run on. It is read each time, since an
    /// orchestrator can change either in place.
    fn cores(&self) -> Option<f64> {
        let allowed = read(self.root.join("proc/self/status")).and_then(|status| {
            let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:"))?;
            Some(
                mask.chars()
                    .filter_map(|digit| digit.to_digit(16))
                    .map(u32::count_ones)
                    .sum::<u32>(),
            )
        });
        let allowed =
            allowed.or_else(|| std::thread::available_parallelism().ok()?.get().try_into().ok());
        self.groups
            .iter()
            .filter_map(|group| quota(group))
            .chain(allowed.map(f64::from))
            .reduce(f64::min)
    }

    /// The share of that used since the last call.
    pub(super) fn cpu(&mut self) -> Option<f64> {
        self.share_at(Instant::now(), own_use()?)
    }

    fn share_at(&mut self, now: Instant, used: Duration) -> Option<f64> {
        let (then, used_then) = self.last.replace((now, used))?;
        let elapsed = Some((now - then).as_secs_f64()).filter(|elapsed| *elapsed > 0.0)?;
        Some((used.saturating_sub(used_then).as_secs_f64() / elapsed / self.cores()?).min(1.0))
    }

    pub(super) fn load(&self) -> Option<f64> {
        first_number(&read(self.root.join("proc/loadavg"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reading after a second in which the process used a quarter of a core.
    fn quarter_core(cgroup: &str, allowed: &str, files: &[(&str, &str)]) -> Option<f64> {
        let (root, status) =
            (tempfile::tempdir().unwrap(), format!("Name:\ta\nCpus_allowed:\t{allowed}\n"));
        let groups = files.iter().map(|(name, text)| (format!("sys/fs/cgroup/{name}"), *text));
        let own =
            [("proc/self/cgroup".to_owned(), cgroup), ("proc/self/status".to_owned(), &status)];
        for (name, text) in groups.chain(own) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let (mut host, start) = (Host::under(root.path()), Instant::now());
        assert_eq!(host.share_at(start, Duration::from_secs(9)), None);
        host.share_at(start + Duration::from_secs(1), Duration::from_millis(9250))
    }

    #[test]
    fn use_is_against_the_smallest_of_the_quotas_and_the_cores_allowed() {
        assert_eq!(quarter_core("0::/", "ff", &[("cpu.max", "25000 100000\n")]), Some(1.0));
        let nested = [("pod/app/cpu.max", "max 100000\n"), ("pod/cpu.max", "200000 100000\n")];
        assert_eq!(quarter_core("0::/pod/app", "ff", &nested), Some(0.125));
        assert_eq!(quarter_core("0::/pod/app", "00000000,00000004", &nested), Some(0.25));
        let v1 = [("cpu/cpu.cfs_quota_us", "50000\n"), ("cpu/cpu.cfs_period_us", "100000\n")];
        assert_eq!(
            quarter_core("5:memory:/docker/a\n4:cpu,cpuacct:/docker/a", "f", &v1),
            Some(0.5)
        );
        assert_eq!(quarter_core("", "f", &[]), Some(0.0625));
    }
}
