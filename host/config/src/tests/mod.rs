mod accepted;
mod alerts;
mod brokers;
mod edges;
mod environment;
mod generated;
mod lenient;
mod refused;
mod schema;

use std::fs;

use tempfile::TempDir;

use crate::{Config, environment::Environment, error::Result};

/// Five lines, ending inside the pipeline's table.
const MINIMAL: &str = "[broker]
servers = \"127.0.0.1:9092\"
[pipelines.orders]
topics = [\"orders\"]
handler = \"h.wasm\"
";

/// A directory with a handler in it, and an environment of its own.
struct Site {
    directory: TempDir,
    variables: Vec<(String, String)>,
}

impl Site {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), variables: Vec::new() }.file("h.wasm", "")
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    fn open(&self, name: &str) -> Result<Config> {
        Config::read(&self.directory.path().join(name), Environment::from_iter(self.variables.clone()), false)
    }

    fn load(&self, text: impl AsRef<[u8]>) -> Result<Config> {
        fs::write(self.directory.path().join("weir.toml"), text).unwrap();
        self.open("weir.toml")
    }

    /// The minimal file, with these lines after it.
    fn with(&self, lines: &str) -> Config {
        self.load(format!("{MINIMAL}{lines}\n")).unwrap()
    }

    fn refusal(&self, text: impl AsRef<[u8]>) -> String {
        self.load(text).unwrap_err().0.replace(&format!("{}/", self.directory.path().display()), "")
    }
}
