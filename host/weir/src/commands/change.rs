//! What the commands that change a pipeline share: who asks, and the report of what came of it.

use std::env;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde::Serialize;
use weir_api::{Access, Caller, Change};
use weir_engine::control::Command;

use super::connection::Connection;
use crate::terminal::{ignore_closed_pipe, say, say_json, table};

#[derive(clap::Args)]
pub struct Target {
    /// The pipeline's name in the configuration
    pub pipeline: String,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Who asks, for the journal [default: user@hostname]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Target {
    pub fn caller(&self) -> Caller {
        let by = self.by.clone().unwrap_or_else(|| {
            let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok());
            let user = user.unwrap_or_else(|| format!("uid{}", rustix::process::getuid().as_raw()));
            format!("{user}@{}", gethostname::gethostname().to_string_lossy())
        });
        Caller { by, reason: self.reason.clone() }
    }

    pub async fn give(&self, command: Command) -> Result<()> {
        let (route, body) = weir_api::route_of(command).context("only a host can give this command")?;
        self.post(route, body).await
    }

    pub async fn post(&self, route: &str, body: impl Serialize) -> Result<()> {
        let client = self.connection.open(Access::Change)?;
        let request = client.request(Method::POST, &["pipelines", &self.pipeline, route]);
        self.report(&client.ask(request.query(&self.caller()).json(&body)).await?)
    }

    pub fn report(&self, change: &Change) -> Result<()> {
        let printed =
            if self.connection.json { say_json(change) } else { lines(change).iter().try_for_each(say) };
        ignore_closed_pipe(printed.map_err(Into::into))?;
        let behind = change.hosts.iter().filter(|host| host.problem.is_some()).count();
        ensure!(
            behind == 0,
            "{behind} of {} hosts did not follow; the change stands, and `weir status` shows what each host runs",
            change.hosts.len()
        );
        Ok(())
    }
}

fn lines(change: &Change) -> Vec<String> {
    let mut lines = vec![change.summary.clone()];
    lines.extend(change.hosts.iter().map(|host| match &host.problem {
        None => format!("  {}: followed", host.host),
        Some(problem) => format!("  {}: DID NOT FOLLOW: {problem}", host.host),
    }));
    if let Some(decisions) = change.decisions.as_ref().filter(|decisions| !decisions.is_empty()) {
        let rows = decisions.iter().flat_map(|(class, counts)| {
            counts.iter().map(move |(decision, count)| [class.clone(), decision.clone(), count.to_string()])
        });
        lines.extend(table(["CLASS", "DECISION", "MESSAGES"], rows).iter().map(|line| format!("  {line}")));
    }
    lines.extend(change.only_here.iter().map(|why| {
        format!("warning: only this host was changed, and the others follow once the store is back: {why}")
    }));
    lines.extend(change.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}
