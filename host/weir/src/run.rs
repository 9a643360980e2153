//! `weir run`: a host, for as long as the process lives.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;
use weir_runtime::{Host, logging};

use crate::args::ConfigArg;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Swap a plugin whenever its file changes
    #[arg(long)]
    watch: bool,
    /// Create the source and publish topics that the broker lacks, as for a first try
    #[arg(long)]
    create_topics: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hang_up = listen(SignalKind::hangup())?;
    let mut told_to_stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };

    let config = args.config.load()?;
    let _log = logging::init_lossy(&config.log);
    if args.create_topics {
        tokio::select! {
            created = crate::missing_topics::create(&config) => created?,
            () = told_to_stop() => return Ok(()),
        }
    }
    let mut host = tokio::select! {
        host = Host::start(config) => host?,
        () = told_to_stop() => return Ok(()),
    };
    let watching = args.watch.then(|| {
        AbortOnDropHandle::new(tokio::spawn(weir_runtime::control::watch::watch_files(host.control())))
    });
    info!(address = %host.admin_address(), "the dashboard is up; `weir dashboard` prints a link that signs in");
    let failed = host.failure();
    let result: anyhow::Result<()> = tokio::select! {
    () = told_to_stop() => Ok(()),
    () = failed => Ok(()),
    result = host.serve(&mut hang_up) => result,
    };
    drop(watching);
    info!("draining");
    result.and(host.drain().await)
}
