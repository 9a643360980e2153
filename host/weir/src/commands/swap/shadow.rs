//! `weir swap --shadow`: the report for a person, and the exit code.

use anyhow::{Result, ensure};
use weir_api::Change;
use weir_insight::shadow::{Cost, Report};

use crate::terminal::{ignore_closed_pipe, say, say_json, table};

pub fn report(change: &Change, report: &Report, json: bool) -> Result<()> {
    let printed = if json { say_json(change) } else { lines(change, report).iter().try_for_each(say) };
    ignore_closed_pipe(printed.map_err(Into::into))?;
    ensure!(
        report.calls > 0,
        "nothing was compared, since this host's handler finished no call that could be noted; \
         try for longer, or on a host that has traffic"
    );
    ensure!(report.differences.is_empty(), "the candidate differs from the handler; nothing has changed");
    Ok(())
}

fn lines(change: &Change, report: &Report) -> Vec<String> {
    let Report { calls, messages, too_large, differences, examples, handler, candidate } = report;
    let mut lines = vec![format!("{}: compared {messages} messages in {calls} calls", change.summary)];
    for (aspect, count) in differences {
        lines.push(format!("  {} differ in {count} calls", format!("{aspect:?}").to_lowercase()));
        for example in examples.iter().filter(|example| example.aspect == *aspect) {
            lines.push(format!("    message    {}", example.id));
            lines.push(format!("    handler    {}", example.handler));
            lines.push(format!("    candidate  {}", example.candidate));
        }
    }
    if *calls > 0 {
        lines.extend(differences.is_empty().then(|| "  no differences".to_owned()));
        let row = |(name, cost): (&str, &Cost)| {
            let each = |count: u64| count as f64 / *messages as f64;
            let [requests, statements, publishes] =
                [cost.requests, cost.statements, cost.publishes].map(|count| format!("{:.2}", each(count)));
            [name.to_owned(), format!("{:.1} µs", each(cost.computing_us)), requests, statements, publishes]
        };
        let heading = ["FOR EACH MESSAGE", "COMPUTING", "REQUESTS", "STATEMENTS", "PUBLISHES"];
        let costs = table(heading, [("handler", handler), ("candidate", candidate)].map(row));
        lines.extend(costs.iter().map(|line| format!("  {line}")));
    }
    lines.extend((*too_large > 0).then(|| format!("warning: {too_large} calls were too large to compare")));
    lines.extend(change.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}
