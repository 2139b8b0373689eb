//! The commands that talk to a fleet's Redis.

pub(crate) mod budget;
pub(crate) mod rules;
mod target;

pub(crate) use target::Target;

pub(crate) fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(work)
}
