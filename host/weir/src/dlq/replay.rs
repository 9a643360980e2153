//! `weir dlq replay`.

use std::io::{Write, stdout};

use anyhow::Result;
use weir_runtime::dead_letters::{
    DeadLetters, Filter,
    replay::{Options, Replay, Tally},
};

use crate::progress::{progress_bar, stop_on_signal};

pub async fn run(letters: &DeadLetters, filter: &Filter, options: Options, json: bool) -> Result<()> {
    let mut replay = Replay::begin(letters, options).await?;
    // Until now a signal ends the process at once, which loses nothing.
    let (stop, bar) = (stop_on_signal()?, progress_bar()?);
    let show = |read, all| {
        bar.set_length(all);
        bar.set_position(read);
    };
    let result = replay.run(filter, &stop, show).await;
    bar.finish_and_clear();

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
