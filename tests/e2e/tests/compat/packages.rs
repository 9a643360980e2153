//! The packages that docs/python.md and docs/javascript.md list, in full and in quick builds of a new project.
//!
//! The plugins are in `tests/packages`. Their message files hold the results that they must give.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use tempfile::TempDir;
use weir_services::install;
use weir_test_support::{Process, eventually_within, weir_binary};

/// A first build downloads packages, and a first test compiles an interpreter.
const PATIENCE: Duration = Duration::from_secs(900);

struct Project {
    home: TempDir,
}

impl Project {
    fn new(flags: &str) -> Self {
        let project = Self { home: tempfile::Builder::new().prefix("weir-packages-").tempdir().unwrap() };
        fs::create_dir(project.folder()).unwrap();
        project.run(&format!("weir plugin new . {flags}"));
        project
    }

    /// A new project, with the files of `tests/packages/LANGUAGE` in place of its own.
    fn with_packages(language: &str) -> Self {
        let project = Self::new(&format!("--lang {language}"));
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packages").join(language);
        for entry in fs::read_dir(fixtures).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), project.folder().join(entry.file_name()));
            // The template's list has the build tool.
            let kept = if to.ends_with("requirements.txt") { fs::read(&to).unwrap() } else { Vec::new() };
            if from.is_file() {
                fs::write(to, [kept, fs::read(from).unwrap()].concat()).unwrap();
            }
        }
        project
    }

    fn folder(&self) -> PathBuf {
        self.home.path().join("orders")
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder().join(file)).unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder().join(file), text).unwrap();
    }

    /// Whether the commands succeeded, and what they printed.
    #[track_caller]
    fn attempt(&self, commands: &str) -> (bool, String) {
        let path = self.home.path().join("terminal");
        let log = File::create(&path).unwrap();
        let cache = install::cache_dir().unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-e", "-c", &format!("weir() {{ \"$BINARY\" \"$@\"; }}\n{commands}")]);
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("WEIR_") || name == "RUST_LOG") {
            bash.env_remove(name);
        }
        bash.env("BINARY", weir_binary()).env("PIP_CACHE_DIR", cache.join("pip"));
        bash.env("npm_config_cache", cache.join("npm")).env("npm_config_prefer_offline", "true");
        bash.current_dir(self.folder()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut shell = Process::spawn(&mut bash);
        eventually_within(PATIENCE, commands, || shell.exit_status().is_some());
        (shell.wait().success(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
    }

    #[track_caller]
    fn run(&self, commands: &str) -> String {
        let (succeeded, printed) = self.attempt(commands);
        assert!(succeeded, "{commands}\n{printed}");
        printed
    }

    /// Returns the component.
    #[track_caller]
    fn passes_its_tests(&self, build_flags: &str) -> Vec<u8> {
        let tested = self.run(&format!("weir plugin build {build_flags}; weir plugin test"));
        let count = self.read("messages.jsonl").lines().count();
        assert!(tested.contains(&format!("{count} of {count} against an expectation; 0 failed")), "{tested}");
        fs::read(self.folder().join("plugin.wasm")).unwrap()
    }

    #[track_caller]
    fn fails_to_build(&self, file: &str, source: &str, words: &[&str]) {
        self.write(file, source);
        let (succeeded, printed) = self.attempt("weir plugin build");
        assert!(!succeeded && words.iter().all(|words| printed.contains(words)), "{printed}");
        assert!(printed.lines().count() < 10, "{printed}");
    }
}

/// Where the custom section of that name begins, less its length.
fn find_mark(component: &[u8], name: &str) -> Option<usize> {
    let sized = [&[u8::try_from(name.len()).unwrap()], name.as_bytes()].concat();
    component.windows(sized.len()).rposition(|window| window == sized)
}

fn source_hash(component: &[u8]) -> &[u8] {
    let name = "weir-source";
    &component[find_mark(component, name).unwrap() + 1 + name.len()..][..64]
}

fn base(component: &[u8]) -> &[u8] {
    const LONGEST_LENGTH: usize = 5;
    &component[..find_mark(component, "weir-overlay").expect("a quick build") - LONGEST_LENGTH]
}

fn full_and_quick_builds_agree(project: &Project, source: &str) {
    let full = project.passes_its_tests("");
    let quick = project.passes_its_tests("--quick");
    assert_eq!(source_hash(&full), source_hash(&quick));

    for file in [source, "messages.jsonl"] {
        project.write(file, &project.read(file).replace("first", "later"));
    }
    let edited = project.passes_its_tests("--quick");
    assert!(base(&edited) == base(&quick), "an edit made a new base");
    assert_ne!(source_hash(&edited), source_hash(&quick));
}

#[test]
fn common_python_packages_work_and_others_say_why_not() {
    let project = Project::with_packages("python");
    full_and_quick_builds_agree(&project, "plugin.py");

    let handler = "from weir_sdk import Done, handler\n@handler\ndef handle(message): return Done()\n";
    let words = ["the package `fastavro` imports `bz2`", "at plugin.py:4"];
    project.fails_to_build("plugin.py", &format!("{handler}import fastavro"), &words);
    let words = ["`pydantic_core._pydantic_core`, which is native code", "at plugin.py:4"];
    project.fails_to_build("plugin.py", &format!("{handler}from pydantic import BaseModel"), &words);
}

#[test]
fn common_javascript_packages_work_and_what_the_engine_lacks_fails_loudly() {
    let project = Project::with_packages("js");
    project.run("npm install --include=dev --no-audit --no-fund --save-exact $(cat dependencies.txt)");
    full_and_quick_builds_agree(&project, "plugin.ts");

    let handler =
        "import { done, handler } from 'weir-sdk';\nexport default handler({ handle: () => done() });\n";
    let words = ["imports `node:crypto`, which only Node has", "at plugin.ts:3"];
    project.fails_to_build("plugin.ts", &format!("{handler}import 'node:crypto';"), &words);
    let words = ["Buffer is not defined; only Node has it", "at plugin.ts:3"];
    project.fails_to_build("plugin.ts", &format!("{handler}Buffer.from('a');"), &words);
}

#[test]
fn a_quick_policy_works_and_its_base_alone_refuses_to_start() {
    for (language, bases) in [("python", ".venv/weir-quick"), ("js", "node_modules/.cache/weir-quick")] {
        let project = Project::new(&format!("--lang {language} --policy"));
        project.passes_its_tests("--quick");
        // It gets plain settings, as from a host that knows no quick builds.
        let (succeeded, printed) = project.attempt(&format!("weir plugin test {bases}/base-*.wasm"));
        assert!(!succeeded && printed.contains("this is a quick build"), "{printed}");
    }
}
