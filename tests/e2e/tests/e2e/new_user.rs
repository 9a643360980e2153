//! The commands of docs/getting-started.md, as printed, in an empty folder with a copy of the binary.
//!
//! Only the name `orders` and the admin port differ, since the broker and the machine are shared.
//! `E2E_FULL_SIZE=1` also builds a policy in Python and JavaScript, as is always done in Rust.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use tempfile::TempDir;
use weir_services::install;
use weir_test_support::{Kafka, Process, Signal, eventually_within, free_address, weir_binary};

const GUIDE: &str = include_str!("../../../../docs/getting-started.md");
/// A first build downloads packages and compiles.
const PATIENCE: Duration = Duration::from_secs(900);

/// The shell blocks between a heading and the next.
fn blocks(heading: &str) -> Vec<&'static str> {
    let section =
        GUIDE.split("\n#").find(|section| section.trim_start_matches(['#', ' ']).starts_with(heading));
    let section = section.unwrap_or_else(|| panic!("the guide has no heading {heading:?}"));
    section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

struct User {
    home: TempDir,
    name: String,
    /// Where the terminal is.
    folder: PathBuf,
    variables: Vec<(String, String)>,
}

impl User {
    fn new(name: String, mut variables: Vec<(String, String)>) -> Self {
        let home = tempfile::Builder::new().prefix("weir-user-").tempdir().unwrap();
        let (bin, folder) = (home.path().join("bin"), home.path().join("work"));
        fs::create_dir(&bin).unwrap();
        fs::create_dir(&folder).unwrap();
        // By another process: a file that this one held open while a test forks could not be run.
        assert!(Command::new("cp").arg(weir_binary()).arg(&bin).status().unwrap().success());
        let path = variables.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        let path = format!("{}:{}", bin.display(), path.unwrap_or_else(|| env::var("PATH").unwrap()));
        let cache = |name| install::cache_dir().unwrap().join(name).display().to_string();
        let own = [
            ("PATH", path),
            ("WEIR_ADMIN__LISTEN", free_address()),
            ("CARGO_TARGET_DIR", cache("new-user-target")),
            ("PIP_CACHE_DIR", cache("pip")),
            ("npm_config_cache", cache("npm")),
            ("npm_config_prefer_offline", "true".to_owned()),
        ];
        variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Self { home, name, folder, variables }
    }

    fn start(&self, script: &str, log: &str) -> Process {
        let log = File::create(self.home.path().join(log)).unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c", &script.replace("orders", &self.name)]);
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("WEIR_") || name == "RUST_LOG") {
            bash.env_remove(name);
        }
        bash.envs(self.variables.clone()).current_dir(&self.folder);
        Process::spawn(bash.stdout(log.try_clone().unwrap()).stderr(log))
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join(name)).unwrap()).into_owned()
    }

    /// Returns what the commands printed.
    #[track_caller]
    fn types(&mut self, commands: &str) -> String {
        let place = self.home.path().join("pwd");
        let mut shell = self.start(&format!("{commands}\npwd > {place:?}"), "terminal");
        eventually_within(PATIENCE, commands, || shell.exit_status().is_some());
        assert!(shell.wait().success(), "{commands}\n{}", self.log("terminal"));
        self.folder = fs::read_to_string(place).unwrap().trim_end().into();
        self.log("terminal")
    }

    #[track_caller]
    fn awaits(&self, host: &mut Process, words: &str) {
        eventually_within(PATIENCE, words, || {
            assert_eq!(host.exit_status(), None, "{}", self.log("host"));
            self.log("host").contains(words)
        });
    }
}

fn follow_the_guide(language: &str, variables: Vec<(String, String)>) -> User {
    install::program("kcat", "kcat").unwrap();
    let kafka = Kafka::shared();
    let mut user = User::new(kafka.name("orders"), variables);
    user.types(blocks(language)[0]);
    let tested = user.types(blocks("2.")[0]);
    assert!(tested.contains("3 of 3 against an expectation; 0 failed"), "{tested}");

    let mut host = user.start(&format!("exec {}", blocks("3.")[0]), "host");
    user.awaits(&mut host, "assigned");
    let [send, look, replay] = blocks("4.")[..] else { panic!("the guide's last step has changed") };
    user.types(send);
    user.awaits(&mut host, "accepted message");
    assert!(kafka.await_records(&format!("{}.dlq", user.name), 1)[0].text().contains("o-2"));
    kafka.group(&user.name, &user.name).await_no_lag();
    let seen = user.types(look);
    assert!(seen.contains(&format!("handler {} 0.1.0", user.name)) && seen.contains("amount"), "{seen}");
    let replayed = user.types(replay);
    assert!(replayed.contains("1 done, 1 reject"), "{replayed}");
    host.signal(Signal::INT);
    assert!(host.wait().success(), "{}", user.log("host"));
    user
}

fn start_a_policy(user: &mut User, language: &str) {
    let tested = user.types(&format!(
        "weir plugin new ../shedder --lang {language} --policy
        cd ../shedder; weir plugin build; weir plugin test; weir check --offline"
    ));
    assert!(tested.contains("2 run, 1 drop") && tested.contains("; 0 failed"), "{tested}");
}

#[test]
fn in_rust() {
    let mut user = follow_the_guide("Rust", weir_services::rust::guest_variables().unwrap());
    // The target directory is shared, and no later run has this name.
    user.types("cargo clean --package plugin-orders");
    start_a_policy(&mut user, "rust");

    let built = fs::read(user.folder.join("plugin.wasm")).unwrap();
    let broken = user.types("echo 'fn (' >> src/lib.rs; ! weir plugin build; weir plugin test");
    assert!(broken.contains("src/lib.rs:") && broken.contains("newer than plugin.wasm"), "{broken}");
    assert!(built == fs::read(user.folder.join("plugin.wasm")).unwrap());
}

#[test]
fn in_python() {
    let mut user = follow_the_guide("Python", Vec::new());
    if env::var_os("E2E_FULL_SIZE").is_some() {
        start_a_policy(&mut user, "python");
    }
}

#[test]
fn in_javascript() {
    let mut user = follow_the_guide("JavaScript", Vec::new());
    if env::var_os("E2E_FULL_SIZE").is_some() {
        start_a_policy(&mut user, "js");
    }
}
