//! `weir plugin test`: the real sandbox, a pipeline's settings and grants, and messages from files.

mod answer;
mod bytes;
mod expect;
mod handler;
mod intake;
mod line;
mod messages;
mod policy;
mod report;
mod stubs;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir_config::{Config, Pipeline, plugin::Place};
use weir_engine::control::{Choice, Role};
use weir_runtime::{Library, compiler::Interpreters, logging, plugins::Loader};
use weir_sandbox::{Sandbox, World};
use weir_store::{Location, Store};

use self::{
    handler::Harness,
    report::Report,
    stubs::{Otherwise, Status},
};
use super::{
    component::Component,
    project::{self, COMPONENT, CONFIGURATION, Language, MESSAGES},
};
use crate::{args::registry_for, commands::setting};

const SLOW_TO_COMPILE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines of messages (- for standard input), and a .wasm file [default: messages.jsonl plugin.wasm]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the settings and grants come from [default: weir.toml, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which pipeline, if the configuration has several
    #[arg(short, long, value_name = "NAME")]
    pipeline: Option<String>,
    /// A setting for the plugin. The value is JSON if it parses, and text otherwise
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, Value)>,
    /// Answer each request that no line's `http` answers with this status
    #[arg(long, value_name = "STATUS", value_parser = status, conflicts_with = "real_services")]
    answer: Option<Status>,
    /// Send such requests for real, and run statements on the database of allow.sql
    #[arg(long)]
    real_services: bool,
    /// Run statements on that database, and keep the writes of messages that are done
    #[arg(long)]
    commit_sql: bool,
    /// Print one JSON object for each message, then one that sums up
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let is_component = |file: &PathBuf| file.extension().is_some_and(|ending| ending == "wasm");
    let (components, mut files): (Vec<_>, Vec<_>) = args.files.into_iter().partition(is_component);
    if files.is_empty() {
        files.push(MESSAGES.into());
    }
    let is_project = args.config.is_none() && Language::of_this_folder().is_some();
    let config_path = args.config.or_else(|| Path::new(CONFIGURATION).exists().then(|| CONFIGURATION.into()));
    let component_path = match components.as_slice() {
        [_, _, ..] => bail!("name one .wasm file at a time"),
        [named] => Some(named.clone()),
        [] if is_project || config_path.is_none() => Some(project::built_component()?),
        [] => None,
    };
    let component = component_path.as_deref().map(Component::read).transpose()?;

    // `kv` lives here, so that a test neither reads nor writes a host's store.
    let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
    let config = match config_path {
        Some(path) => Config::load(&path)?,
        None => default_config(scratch.path())?,
    };
    let pipeline =
        &under_test(choose_pipeline(&config, args.pipeline.as_deref())?, component_path.as_deref());
    let (mut samples, registry) = (messages::read(&files, pipeline)?, registry_for(&config, pipeline)?);
    intake::admit(&mut samples, pipeline, registry.as_ref()).await?;
    logging::init(&config.log);

    if component.as_ref().is_some_and(|component| component.bytes.len() > SLOW_TO_COMPILE_BYTES) {
        eprintln!("note: a plugin of this size takes some seconds to compile, unless it is cached");
    }
    let began = Instant::now();
    // In a project, `weir run` then finds the plugin compiled. A server's own cache is left alone.
    let sandbox = Sandbox::new(is_project.then(|| config.data_dir.join("compiled")).as_deref())?;
    let store = Store::open(&Location::Sqlite(scratch.path().to_owned())).await?;
    let fleet = store.fleet(scratch.path()).await?;
    let library = Library::new(sandbox, is_project.then(|| Interpreters::in_data_dir(&config.data_dir)));
    let real_sql = args.real_services || args.commit_sql;
    let otherwise = Otherwise { answer: args.answer, real_http: args.real_services, real_sql };
    let for_init = otherwise.tape(samples.first().map(|sample| sample.stubs.clone()).unwrap_or_default());
    let loader = Loader::new(&library, &store, &fleet, scratch.path(), pipeline).await?.with_tape(for_init);
    let mut choice =
        Choice { settings: args.set.into_iter().collect(), ..loader.files()[&Role::Handler].clone() };
    if let Some((path, component)) = component_path.zip(component.as_ref()) {
        (choice.name, choice.digest) = (path.display().to_string(), component.digest.to_string());
    }
    let bytes = component.as_ref().map(|component| component.bytes.clone());
    let not_loaded = || format!("cannot load {}", choice.name);

    let report = match component.map_or(World::Handler, |component| component.world) {
        World::Handler => {
            let handler = loader.handler(&choice, bytes).await.with_context(not_loaded)?;
            let mut report = Report::new(args.json, began.elapsed());
            let database = loader.database().filter(|database| real_sql && !database.is_read_only());
            let harness = Harness {
                handler: &handler,
                pipeline,
                database,
                registry,
                commits: args.commit_sql,
                otherwise,
            };
            harness.run(&samples, &mut report).await?;
            report
        }
        World::Policy => {
            let policy = loader.policy(&choice, bytes).await.with_context(not_loaded)?;
            let mut report = Report::new(args.json, began.elapsed());
            for sample in &samples {
                report.add(sample, &policy::answer(&policy, pipeline, sample).await)?;
            }
            report
        }
    };
    let failed = report.finish()?;
    ensure!(failed == 0, "{failed} of {} messages failed", samples.len());
    Ok(())
}

/// A component is tested before it is pushed and signed, so the pipeline's own plugins are left where they are.
fn under_test(pipeline: &Pipeline, component: Option<&Path>) -> Pipeline {
    let mut pipeline = pipeline.clone();
    if let Some(file) = component {
        (pipeline.handler, pipeline.degraded_handler, pipeline.policy) =
            (Place::File(file.to_owned()).into(), None, None);
    }
    pipeline
}

fn status(text: &str) -> Result<Status, String> {
    text.parse::<u16>().map_err(|_| "give a status such as 200".to_owned())?.try_into()
}

/// A pipeline with no settings and no grants. Its own handler is never loaded.
fn default_config(scratch: &Path) -> Result<Config> {
    let text = format!(
        "broker.servers = \"127.0.0.1:9092\"\n[pipelines.test]\ntopics = \"test\"\nhandler = {}\n",
        json!(COMPONENT)
    );
    fs::write(scratch.join(COMPONENT), "")?;
    fs::write(scratch.join(CONFIGURATION), text)?;
    Ok(Config::load_file_only(&scratch.join(CONFIGURATION))?)
}

fn choose_pipeline<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Pipeline> {
    let names: Vec<_> = config.pipelines.keys().map(String::as_str).collect();
    match (name, names.as_slice()) {
        (Some(name), _) | (None, &[name]) => Ok(config.pipeline(name)?),
        (None, _) => {
            bail!("{} has the pipelines {}; choose with --pipeline", config.path.display(), names.join(", "))
        }
    }
}
