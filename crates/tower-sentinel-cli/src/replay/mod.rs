//! `sentinelctl replay`: recorded traffic through the real engine, on a virtual clock.

mod access_log;
mod arrival;
mod json_lines;
mod order;
mod player;
mod reader;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc;

use tower_sentinel::Rules;
use tower_sentinel::internal::Validated;

use self::player::Player;

const BATCH: usize = 1024;
const BATCHES_AHEAD: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Our TOML or Sentinel's JSON; repeat it to combine files
    #[arg(long, required = true, value_name = "FILE")]
    pub(crate) rules: Vec<PathBuf>,
    /// Print one JSON verdict for each request, in place of the totals
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    input: reader::Input,
}

/// Reading takes as long as deciding, so it has a thread of its own.
pub(crate) fn run(rules: &Rules, options: &Options, output: &mut impl Write) -> anyhow::Result<()> {
    let mut player = Player::new(rules.set(), options.each);
    std::thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        let reading = scope.spawn(move || {
            let mut batch = Vec::with_capacity(BATCH);
            let send =
                |batch| sender.send(batch).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
            reader::read(&options.input, rules.set(), |arrival| {
                batch.push(arrival);
                if batch.len() < BATCH {
                    Ok(())
                } else {
                    send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH)))
                }
            })?;
            anyhow::Ok(send(batch)?)
        });
        batches.into_iter().flatten().try_for_each(|arrival| player.play(arrival, output))?;
        reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    let totals = player.finish(output)?;
    report::caveats(rules.set(), &totals).iter().for_each(|caveat| eprintln!("note: {caveat}"));
    if !options.each {
        report::write(&totals, output)?;
    }
    Ok(())
}
