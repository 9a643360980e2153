//! RabbitMQ: one node that all tests share, and private nodes and clusters to break.
//!
//! Each node or cluster has a port mapper of its own, so that it meets no other Erlang node and leaves no daemon behind.

mod cluster;
mod release;
mod site;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tempfile::TempDir;

use self::site::{Ports, Site};
pub use self::{
    cluster::{Cluster, Node},
    release::Release,
};
use crate::{
    certificates::{self, CA, CERTIFICATE, KEY},
    install,
    process::{self, Server, Signal, run},
};

/// Not the usual port, which Debian's own server may hold.
pub const URL: &str = "amqp://127.0.0.1:5673";

const PORT: u16 = 5673;
const SHARED: &str = "rabbitmq-shared";
const SHARED_MAPPER: &str = "rabbitmq-shared-epmd";

/// A private node on free ports. Dropping it ends it and deletes its data.
pub struct Rabbitmq {
    server: Option<Server>,
    _mapper: Server,
    site: Site,
    tls_port: u16,
    _dir: TempDir,
}

impl Rabbitmq {
    /// Of the [selected](Release::selected) release. `settings` are lines of `rabbitmq.conf`, such as
    /// `("consumer_timeout", "5000")`.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_release(Release::selected()?, settings)
    }

    pub fn start_release(release: Release, settings: &[(&str, &str)]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let (site, tls_port) = prepare(release, dir.path(), None, settings)?;
        let mut rabbitmq = Self { server: None, _mapper: site.start_mapper()?, site, tls_port, _dir: dir };
        rabbitmq.restart()?;
        Ok(rabbitmq)
    }

    pub fn url(&self) -> String {
        self.site.url()
    }

    pub fn tls_url(&self) -> String {
        format!("amqps://127.0.0.1:{}", self.tls_port)
    }

    /// The PEM certificate that vouches for [`Rabbitmq::tls_url`].
    pub fn ca_file(&self) -> PathBuf {
        self.site.dir.join(CA)
    }

    /// Kills the node if it runs, and starts it on the same ports and data.
    pub fn restart(&mut self) -> Result<()> {
        self.server = None;
        self.server = Some(self.site.start()?);
        Ok(())
    }

    /// Runs `rabbitmqctl`, and returns what it printed.
    pub fn control(&self, args: &[&str]) -> Result<String> {
        run(self.site.program("rabbitmqctl").args(args))
    }
}

/// A node that stands alone, and the port on which it speaks TLS.
fn prepare(
    release: Release,
    dir: &Path,
    port: Option<u16>,
    settings: &[(&str, &str)],
) -> Result<(Site, u16)> {
    let programs = release.install()?;
    let [free, tls_port, mapper, distribution] = process::free_ports()?;
    certificates::write(dir)?;
    let file = |name| dir.join(name).display().to_string();
    let tls = [
        ("listeners.ssl.default", format!("127.0.0.1:{tls_port}")),
        ("ssl_options.certfile", file(CERTIFICATE)),
        ("ssl_options.keyfile", file(KEY)),
        ("ssl_options.verify", "verify_none".to_owned()),
    ];
    let all = tls.iter().map(|(name, value)| (*name, value.as_str())).chain(settings.iter().copied());
    let ports = Ports { amqp: port.unwrap_or(free), distribution, mapper };
    let site = Site::prepare(programs, dir, "weir@localhost", ports, all)?;
    // By default it looks for overdue acknowledgements once a minute.
    fs::write(dir.join("advanced.config"), "[{rabbit, [{channel_tick_interval, 1000}]}].\n")?;
    Ok((site, tls_port))
}

/// Starts the shared node, empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let (site, _) = prepare(Release::V4_2, &install::empty_dir(SHARED)?, Some(PORT), &[])?;
    Server::start_detached(SHARED_MAPPER, &mut site.mapper(), &site.mapper_log(), || site.is_mapped())?;
    Server::start_detached(SHARED, &mut site.program("rabbitmq-server"), &site.log(), || site.is_up())?;
    Ok(true)
}

/// Ends the shared node if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    [SHARED, SHARED_MAPPER].iter().try_for_each(|name| process::stop_detached(name, Signal::KILL))?;
    install::remove_dir(SHARED)
}
