//! `weir demo`: the real host, led through an incident.
//!
//! It needs nothing but the binary, and touches only a temporary directory and free loopback ports.
//! The verdict comes from the service, the side topics and the journal's ranges, never from the host's
//! own counters.

mod operator;
mod orders;
mod progress;
mod shop;
mod stage;
mod tally;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use weir_api::{Access, client};
use weir_config::{Log, durations};
use weir_engine::control::Role;
use weir_runtime::{Host, admin::tokens, logging};

use self::{
    operator::Operator,
    orders::{Order, Producer, TOPIC},
    progress::Progress,
    stage::{PIPELINE, Stage},
    tally::{Evidence, Tally},
};

const USUAL_PER_SECOND: usize = 250;
/// About five times what the slow shop takes.
const SURGE_PER_SECOND: usize = 1500;
const TICK: Duration = Duration::from_millis(50);
/// A longer demo goes on calmly after it.
const LONGEST_INCIDENT: Duration = Duration::from_secs(30);
/// The embedded broker keeps only 5 MiB a partition, so production waits at this backlog.
const MAX_BACKLOG: usize = 20_000;
/// For joining the group, and for any sign of progress while catching up.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// How long orders keep coming, from 1s to 30m
    #[arg(long = "for", value_name = "DURATION", default_value = "30s", value_parser = length)]
    length: Duration,
    /// Print the tally as one line of JSON
    #[arg(long)]
    json: bool,
}

fn length(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_mins(30);
    let length = durations::parse(text).ok().filter(|length| allowed.contains(length));
    length.ok_or("use a duration from 1s to 30m, with its unit")
}

pub async fn run(args: Args) -> Result<()> {
    // The incident makes hundreds of warnings, which would bury the progress. RUST_LOG shows them.
    logging::init(&Log { level: LevelFilter::ERROR, ..Log::default() });
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let stopped_twice = async {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => stop.cancel(),
                _ = terminate.recv() => stop.cancel(),
            }
        }
    };
    let tally = tokio::select! {
        tally = perform(args.length, &stop) => tally?,
        () = stopped_twice => bail!("stopped before the tally"),
    };
    tally.print(args.json).context("cannot write the tally")?;
    ensure!(tally.is_clean(), "the demo lost, reordered or wrongly shed orders, which is a fault in Weir");
    Ok(())
}

async fn perform(length: Duration, stop: &CancellationToken) -> Result<Tally> {
    let progress = Progress::new();
    progress.say("Starting an embedded Kafka broker, a flaky web shop, and Weir with its `webhook` plugin.");
    let stage = Stage::build().await.context("cannot set the demo up")?;
    let host = Host::start(stage.config.clone()).await?;
    let token = tokens::find(&stage.config, Access::Change).map_err(anyhow::Error::msg)?;
    let link =
        client::dashboard_link(format!("http://{}", host.admin_address()).parse()?, &token, Some(PIPELINE));
    progress.say(&format!("Watch it on the dashboard, which `--for 10m` keeps up for longer:\n      {link}"));
    let (operator, producer) = (Operator(host.control()), Producer::new(stage.broker.sink()?));
    let mut demo = Demo { stage: &stage, host: &host, operator, producer, progress };
    let played = demo.play(length, stop).await;
    let produced = demo.producer.produced();
    drop(demo);
    host.drain().await?;
    let evidence = Evidence {
        dropped: played?,
        receipts: stage.shop.receipts(),
        dead_letters: stage.dead_letters().await?,
        deferred: stage.deferred().await?,
    };
    Ok(Tally::count(produced, &evidence))
}

struct Demo<'a> {
    stage: &'a Stage,
    host: &'a Host,
    operator: Operator,
    producer: Producer,
    progress: Progress,
}

impl Demo<'_> {
    /// Gives the orders that the journal knows as dropped.
    async fn play(&mut self, length: Duration, stop: &CancellationToken) -> Result<Vec<Order>> {
        let deadline = Instant::now() + PATIENCE;
        while self.status().partitions == 0 && !stop.is_cancelled() {
            ensure!(
                Instant::now() < deadline,
                "Weir got no partitions; run again with RUST_LOG=info to see why"
            );
            sleep(TICK).await;
        }
        let tenth = length.min(LONGEST_INCIDENT) / 10;
        self.incident(tenth, stop).await?;
        // The broker will forget these, and the journal knows them only by position.
        let log = self.stage.read(TOPIC).await?;
        self.produce_for(length - 8 * tenth, USUAL_PER_SECOND, stop).await?;
        self.progress.say("No more orders. Finishing those under way and those deferred, then counting.");
        self.operator.undo_visitors_commands().await?;
        self.catch_up().await;
        self.operator.dropped(&log).await
    }

    /// Lasts eight tenths. However it is cut short, it leaves the shop fast and no policy in place.
    async fn incident(&mut self, tenth: Duration, stop: &CancellationToken) -> Result<()> {
        let story = "Orders arrive. The shop fails some at first (500) and refuses a few for good (422).";
        self.act(story, tenth, USUAL_PER_SECOND, stop).await?;

        self.stage.shop.set_slow(true);
        let story = "A surge, and the shop slows down. It takes a fifth of what comes, and the backlog ages.";
        self.act(story, 2 * tenth, SURGE_PER_SECOND, stop).await?;

        let is_shedding = !stop.is_cancelled();
        if is_shedding {
            self.progress.say("$ weir swap orders --policy builtin:shed");
            self.operator.start_shedding(tenth / 3).await?;
        }
        let story =
            "No restart, no rebalance. Late background orders are dropped, late normal ones deferred.";
        self.act(story, 3 * tenth, SURGE_PER_SECOND, stop).await?;

        self.stage.shop.set_slow(false);
        let story = "The surge ends and the shop recovers. Deferred orders come back once it stays calm.";
        self.act(story, 2 * tenth, USUAL_PER_SECOND, stop).await?;
        if is_shedding {
            self.progress.say("$ weir rollback orders");
            self.operator.roll_back(Some(Role::Policy), "the surge is over").await?;
        }
        Ok(())
    }

    async fn act(
        &mut self,
        story: &str,
        length: Duration,
        per_second: usize,
        stop: &CancellationToken,
    ) -> Result<()> {
        if !stop.is_cancelled() {
            self.progress.say(story);
        }
        self.produce_for(length, per_second, stop).await
    }

    async fn produce_for(
        &mut self,
        length: Duration,
        per_second: usize,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (start, earlier) = (Instant::now(), self.producer.produced());
        let mut elapsed = Duration::ZERO;
        while elapsed < length && !stop.is_cancelled() {
            sleep(TICK).await;
            elapsed = start.elapsed().min(length);
            let due = earlier + elapsed.as_millis() as usize * per_second / 1000;
            self.producer.produce_until(due.min(self.finished() + MAX_BACKLOG)).await?;
            self.show();
        }
        Ok(())
    }

    /// Gives up when nothing moves any more. The tally then shows what is missing.
    async fn catch_up(&mut self) {
        let (mut finished, mut moved) = (self.finished(), Instant::now());
        // A replay from the dashboard finishes an order twice, so the lag has a say too.
        while (finished < self.producer.produced() || self.status().lag > 0) && moved.elapsed() < PATIENCE {
            sleep(TICK).await;
            self.show();
            let now_finished = self.finished();
            if now_finished > finished {
                (finished, moved) = (now_finished, Instant::now());
            }
        }
    }

    /// Orders that the shop has answered for good, as far as the host is through with them too, and
    /// those that were dropped.
    fn finished(&self) -> usize {
        let counters = self.status().counters;
        self.stage.shop.answered().min((counters.done + counters.dead_letters) as usize)
            + counters.dropped as usize
    }

    fn status(&self) -> weir_engine::Status {
        self.host.statuses().pop().map(|(_, status)| status).unwrap_or_default()
    }

    fn show(&mut self) {
        self.progress.show(self.producer.produced(), &self.status());
    }
}
