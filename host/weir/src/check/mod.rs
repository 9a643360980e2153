//! `weir check`: everything that a start would verify, with nothing created and no group joined.

mod sampling;

use std::fmt;

use anyhow::Context;
use serde::Serialize;
use weir_brokers::{Ability, Broker};
use weir_config::{Config, UNREAD_HOST};
use weir_core::{Field, IdSource, Offset, side::SideTopic, text::printable};
use weir_engine::control::Role;
use weir_formats::Registry;
use weir_runtime::{Library, pipeline::Topics, plugins::Loader};
use weir_sandbox::{Digest, Sandbox};
use weir_store::{Location, Store};

use crate::args::ConfigArg;

const NO_GAIN_FROM_BATCH: &str = "`batch` gains nothing, since this handler takes one message at a time: those of \
    a batch only wait for each other; remove it, or use a bulk handler such as builtin:push";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Check the file and the plugins only, without asking the broker. A missing secret is only a warning
    #[arg(long)]
    offline: bool,
    /// Print one JSON object for each pipeline
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    pipeline: String,
    group: String,
    /// Those that it joins.
    groups: Vec<String>,
    #[serde(skip)]
    other_rights: Vec<String>,
    /// `None` if it could not be fetched without a secret.
    handler: Option<String>,
    starts: Vec<PartitionStart>,
    creates: Vec<String>,
    reads: Vec<String>,
    writes: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct PartitionStart {
    topic: String,
    /// Both are `None` for a queue, which is read from its head.
    partition: Option<i32>,
    offset: Option<Offset>,
    committed: bool,
    behind: u64,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = if args.offline { args.config.load_lenient() } else { args.config.load() }?;
    for unread in config.unread_secrets() {
        eprintln!("warning: a secret was not checked: {unread}");
    }
    weir_runtime::telemetry::check()?;
    let broker = match config.require_secrets(&["broker"]) {
        Ok(()) => Some(weir_runtime::connect(&config)?),
        Err(_) => {
            eprintln!("warning: without the broker's secrets, broker.properties was not checked");
            None
        }
    };
    let library = Library::new(Sandbox::new(None)?, None);
    // The real store may be locked by a running host, and a check must not write to it.
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let store = Store::open(&Location::Sqlite(scratch.path().to_owned())).await?;
    let fleet = store.fleet(scratch.path()).await?;
    let mut reports = Vec::new();
    for pipeline in config.pipelines.values() {
        let Some(reachable) = with_reachable_plugins(&config, pipeline) else {
            reports.push(Report::new(pipeline, None));
            continue;
        };
        let loader = Loader::new(&library, &store, &fleet, scratch.path(), &reachable).await?;
        let mut report = Report::new(pipeline, Some(loader.configured(&reachable).await?.handler.digest()));
        if pipeline.allow.http.iter().all(|grant| grant.url.host_str() != Some(UNREAD_HOST)) {
            report.warnings.extend(loader.ungranted_addresses(&loader.files()[&Role::Handler]));
        }
        // Under exactly-once SQL a batch shares a transaction, whatever the handler.
        if pipeline.batch.is_some() && !pipeline.allow.writes_sql() && loader.handles_one_at_a_time() {
            report.warnings.push(NO_GAIN_FROM_BATCH.to_owned());
        }
        reports.push(report);
    }
    let registry = if args.offline { None } else { weir_runtime::open_registry(&config)? };
    for (pipeline, mut report) in config.pipelines.values().zip(reports) {
        if let Some(broker) = broker.as_deref().filter(|_| !args.offline) {
            report
                .ask(broker, registry.as_ref(), pipeline)
                .await
                .context("the file and plugins pass, but not the broker's side")?;
        }
        if args.json {
            println!("{}", serde_json::to_string(&report)?);
        } else {
            println!("{report}");
        }
    }
    Ok(())
}

/// Leaves out each plugin that cannot be fetched without a missing secret. `None` if the handler is one.
fn with_reachable_plugins(
    config: &Config,
    pipeline: &weir_config::Pipeline,
) -> Option<weir_config::Pipeline> {
    let is_reachable =
        |role: Role| config.require_secrets(&["pipelines", &pipeline.name, role.key()]).is_ok();
    is_reachable(Role::Handler).then(|| {
        let mut pipeline = pipeline.clone();
        pipeline.degraded_handler.take_if(|_| !is_reachable(Role::DegradedHandler));
        pipeline.policy.take_if(|_| !is_reachable(Role::Policy));
        pipeline
    })
}

impl Report {
    fn new(config: &weir_config::Pipeline, handler: Option<Digest>) -> Self {
        let mut warnings = Vec::new();
        if config
            .idempotency
            .as_ref()
            .is_some_and(|idempotency| idempotency.id == IdSource::Field(Field::Key))
        {
            warnings.push(
                r#"idempotency.id = "key" discards every later update of an entity while its id is kept"#,
            );
        }
        let degrades =
            config.policy.is_some() || config.degraded_handler.is_some() || config.keep_latest.is_some();
        if degrades && config.priority.is_none() {
            warnings
                .push("without `priority` every message is critical, so none is degraded, shed or collapsed");
        }
        if config.keep_latest.is_some()
            && config.idempotency.as_ref().is_some_and(|idempotency| idempotency.id != IdSource::Position)
        {
            warnings.push(
                "with keep_latest, an old message that is sent again supersedes a newer one that waits, \
                 and is then skipped as a duplicate",
            );
        }
        if !config.broker.can(Ability::RetentionPerTopic) {
            warnings.push(
                "a running host keeps dead letters and deferred messages past this broker's retention; \
                 do not stop all hosts for more than two thirds of it",
            );
        }
        if !config.broker.can(Ability::KeepLog) && config.idempotency.is_none() {
            warnings.push(
                "unless its producer sets `message-id`, a message has a new id at each delivery, \
                 and a downstream cannot tell a repeat by it",
            );
        }
        let ledger = config.broker.ledger_topic(&config.group);
        let side_topics = Topics::needed(config, config.allow.reorder).map(|side| config.side_topic(side));
        let side_sources = Topics::needed(config, config.allow.reorder)
            .filter(|side| side.comes_back())
            .map(|side| config.side_topic(side))
            .chain(config.broker.read_to_keep(&config.side_topic(SideTopic::DeadLetters)));
        let mut other_rights = config.broker.other_rights(&config.group, &config.topics);
        let pattern = config.topic_pattern.as_ref().map(|pattern| printable(pattern.text.as_bytes()));
        other_rights.extend(pattern.map(|pattern| format!("read on every topic that matches '{pattern}'")));
        Self {
            pipeline: config.name.clone(),
            group: config.group.clone(),
            groups: config.broker.groups(&config.group),
            other_rights,
            handler: handler.map(|digest| digest.to_string()),
            starts: Vec::new(),
            creates: Vec::new(),
            reads: config.topics.iter().cloned().chain(side_sources).chain(ledger.clone()).collect(),
            writes: side_topics.chain(ledger).chain(config.allow.publish.iter().cloned()).collect(),
            warnings: warnings.into_iter().map(str::to_owned).collect(),
        }
    }

    async fn ask(
        &mut self,
        broker: &dyn Broker,
        registry: Option<&Registry>,
        config: &weir_config::Pipeline,
    ) -> anyhow::Result<()> {
        let topics = Topics::survey(broker, config, config.allow.reorder).await?;
        if config.topic_pattern.is_some() {
            self.reads.splice(..0, topics.sources.iter().cloned());
        }
        topics.starts.check(config)?;
        broker.check_rights(&self.groups, &self.reads, &self.writes).await?;
        self.creates = topics.missing.into_iter().map(|topic| topic.name).collect();
        self.warnings.extend(topics.warnings);
        self.warnings.extend(sampling::warnings(broker, registry, config, &topics.sources).await);
        for (topic, point) in topics.starts.points {
            let offset = point.start.unwrap_or(point.end);
            let has_position = config.broker.can(Ability::KeepLog);
            self.starts.push(PartitionStart {
                topic,
                partition: has_position.then_some(point.partition),
                offset: has_position.then_some(offset),
                committed: point.committed.is_some(),
                behind: point.lag(),
            });
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.handler {
            Some(digest) => writeln!(f, "pipeline {} is sound\n  handler  sha256 {digest}", self.pipeline)?,
            None => {
                writeln!(f, "pipeline {} has valid keys, but its plugins were not checked", self.pipeline)?
            }
        }
        for PartitionStart { topic, partition, offset, committed, behind } in &self.starts {
            let source = if *committed { "the group's commit" } else { "no commit yet" };
            match partition.zip(*offset) {
                Some((partition, offset)) => {
                    writeln!(f, "  starts   {topic}/{partition} at {offset} ({source}), {behind} behind")?
                }
                None => writeln!(f, "  starts   {topic} at its head, {behind} ready")?,
            }
        }
        match &self.groups[..] {
            [] => writeln!(
                f,
                "  needs    configure and read on {}.*, and write on amq.default for the rest",
                self.group
            )?,
            [group] => writeln!(f, "  needs    read on group {group}")?,
            groups => writeln!(f, "  needs    read on groups {}", groups.join(" and "))?,
        }
        self.other_rights.iter().try_for_each(|right| writeln!(f, "  needs    {right}"))?;
        for (right, topics) in [("read", &self.reads), ("write", &self.writes), ("create", &self.creates)] {
            if !topics.is_empty() {
                writeln!(f, "  needs    {right} on {}", topics.join(", "))?;
            }
        }
        self.warnings
            .iter()
            .try_for_each(|warning| writeln!(f, "  warning  {}", printable(warning.as_bytes())))
    }
}
