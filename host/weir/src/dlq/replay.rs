//! `weir dlq replay`.

use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use weir_runtime::dead_letters::{
    DeadLetters, Filter,
    replay::{Options, Replay, Tally},
};

use crate::progress::Bar;

pub async fn run(letters: &DeadLetters, filter: &Filter, options: Options, json: bool) -> Result<()> {
    let mut replay = Replay::begin(letters, options).await?;
    // Until now a signal ends the process at once, which loses nothing.
    let bar = Bar::show()?;
    let mut result = replay.run(filter, &bar.progress).await;
    if bar.progress.stop.is_cancelled() {
        result = result.map_err(|_| anyhow!("interrupted; run it again to replay the rest"));
    }
    drop(bar);

    let Tally { replayed, skipped } = replay.tally;
    if json {
        writeln!(stdout(), "{}", serde_json::to_string(&replay.tally)?)?;
    } else if options.dry_run {
        writeln!(stdout(), "Would replay {replayed} and skip {skipped}.")?;
    } else {
        writeln!(stdout(), "Replayed {replayed} and skipped {skipped}.")?;
    }
    result
}
