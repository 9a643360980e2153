//! `list` and `show`, as text or JSON.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_core::{
    side::{is_ours, is_whole, omitted},
    text::{json_line, printable},
};
use weir_runtime::dead_letters::{
    DeadLetters, Filter, Letter, Reason, Reasons,
    json::{summary, time, whole},
};

const KEY_COLUMN: usize = 20;

pub async fn list(letters: &DeadLetters, filter: &Filter, json: bool) -> Result<()> {
    let mut is_first = true;
    let count = for_each(letters, filter, |letter, replayed| {
        if json {
            return json_line(&summary(letter, replayed));
        }
        let heading = if std::mem::take(&mut is_first) {
            row(["ID", "TIME", "STATE", "KEY", "REASON"]) + "\n"
        } else {
            String::new()
        };
        let id = letter.provenance.as_ref().map_or("-".to_owned(), |provenance| provenance.id.to_string());
        let time = time(letter.record.timestamp_ms);
        let key = cut(printable(letter.record.plain_key().unwrap_or(b"-")), KEY_COLUMN);
        heading + &row([&id, &time, state(letter, replayed), &key, &printable(letter.reason().as_bytes())])
    })
    .await?;
    if count == 0 && !json {
        writeln!(stdout(), "No dead letters.")?;
    }
    Ok(())
}

pub async fn show(letters: &DeadLetters, filter: &Filter, json: bool) -> Result<()> {
    let view = |letter: &Letter, replayed| {
        if json { json_line(&whole(letter, replayed)) } else { page(letter, replayed) }
    };
    let count = for_each(letters, filter, view).await?;
    ensure!(
        count > 0,
        "topic {:?} has no such dead letter; `weir dlq list` shows what it has",
        letters.topic
    );
    Ok(())
}

pub async fn reasons(letters: &DeadLetters, filter: &Filter, json: bool) -> Result<()> {
    let replayed = letters.broker.replayed(&letters.topic).await?;
    let mut browser = letters.broker.browse(&letters.topic).await?;
    let mut reasons = Reasons::default();
    while let Some(letter) = filter.next_in(letters, &mut *browser).await? {
        reasons.add(&letter, replayed.contains(letter.partition, letter.record.offset));
    }
    let tallies = reasons.commonest_first();
    let mut out = stdout().lock();
    if !json {
        writeln!(
            out,
            "{}",
            if tallies.is_empty() { "No dead letters." } else { "    COUNT    WAITING  CLASS OF REASON" }
        )?;
    }
    for tally in tallies {
        let Reason { reason, example, count, waiting } = &tally;
        if json {
            writeln!(out, "{}", json_line(&json!(tally)))?;
            continue;
        }
        writeln!(out, "{count:>9}  {waiting:>9}  {}", printable(reason.as_bytes()))?;
        if example != reason {
            writeln!(out, "{:24}such as: {}", "", printable(example.as_bytes()))?;
        }
    }
    Ok(())
}

/// Prints a view of each letter, which is also told whether it has been replayed. Returns their number.
async fn for_each(
    letters: &DeadLetters,
    filter: &Filter,
    mut view: impl FnMut(&Letter, bool) -> String,
) -> Result<u64> {
    let replayed = letters.broker.replayed(&letters.topic).await?;
    let mut browser = letters.broker.browse(&letters.topic).await?;
    let (mut count, mut has_warned) = (0, false);
    while let Some(mut letter) = filter.next_in(letters, &mut *browser).await? {
        letters.decode(&mut letter).await;
        if let Some(why) = letter.undecoded.as_ref().filter(|_| !std::mem::replace(&mut has_warned, true)) {
            eprintln!("warning: letters are shown as they are stored: {}", printable(why.as_bytes()));
        }
        writeln!(stdout(), "{}", view(&letter, replayed.contains(letter.partition, letter.record.offset)))?;
        count += 1;
    }
    Ok(count)
}

fn row([id, time, state, key, reason]: [&str; 5]) -> String {
    format!("{id:36}  {time:24}  {state:8}  {key:KEY_COLUMN$}  {reason}")
}

fn page(letter: &Letter, replayed: bool) -> String {
    let mut page = String::new();
    let mut line = |name: &str, value: &[u8]| page += &format!("{name:14}{}\n", printable(value));
    if let Some(from) = &letter.provenance {
        let position =
            from.position.map(|(partition, offset)| format!(", partition {partition}, offset {offset}"));
        line("id", from.id.to_string().as_bytes());
        line("source", (from.topic.clone() + &position.unwrap_or_default()).as_bytes());
        line("produced", time(from.timestamp_ms).as_bytes());
        line("attempts", from.attempts.to_string().as_bytes());
        let named = from.plugin_name.as_ref().map(|name| format!("{name} ({})", from.plugin));
        line("plugin", named.as_ref().unwrap_or(&from.plugin).as_bytes());
    }
    let record = &letter.record;
    line("dead since", time(record.timestamp_ms).as_bytes());
    line("state", state(letter, replayed).as_bytes());
    if let Some(part) = omitted(&record.headers) {
        line("omitted", &[part, b"; `weir replay` runs the whole record from its source topic"].concat());
    }
    line("reason", letter.reason().as_bytes());
    line("class", letter.class().as_bytes());
    line("key", record.plain_key().unwrap_or(b"(none)"));
    for header in record.headers.iter().filter(|header| !is_ours(header)) {
        line("header", &[&header.name[..], header.value.as_deref().unwrap_or(b"(none)")].join(&b": "[..]));
    }
    line("payload", record.plain_payload().unwrap_or(b"(none)"));
    page
}

fn state(letter: &Letter, replayed: bool) -> &'static str {
    match (replayed, is_whole(&letter.record.headers)) {
        (true, _) => "replayed",
        (false, true) => "waiting",
        (false, false) => "partial",
    }
}

fn cut(text: String, width: usize) -> String {
    if text.chars().count() <= width { text } else { text.chars().take(width - 1).chain(['…']).collect() }
}
