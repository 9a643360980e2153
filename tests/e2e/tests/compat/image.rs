//! The Dockerfile, built by buildah, and a pipeline that runs from the result.
//!
//! Its two base images are stand-ins from mmdebstrap. The first has Debian's `build-essential` and this machine's
//! Rust, and nothing else, so this also shows that a build needs no more.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;
use weir_services::{install, process::run};
use weir_test_support::{Host, Process, Receiver, Signal, eventually};

use crate::scene::{Scene, numbered};

const IN_CHROOT: [&str; 2] = ["--isolation", "chroot"];
/// Optimising would take three times as long, and show nothing more.
const BUILD_VARIABLES: [&str; 5] = [
    "PATH=/toolchain/bin:/usr/bin:/bin",
    "CARGO_HOME=/cargo",
    "CARGO_NET_OFFLINE=true",
    "CARGO_PROFILE_RELEASE_OPT_LEVEL=0",
    "CARGO_PROFILE_RELEASE_LTO=off",
];

struct Buildah {
    program: PathBuf,
    storage: tempfile::TempDir,
}

impl Buildah {
    fn command(&self, args: &[&str]) -> Command {
        let (mut command, storage) = (Command::new(&self.program), self.storage.path());
        command.args(["--storage-driver", "vfs", "--root"]).arg(storage.join("root"));
        command.arg("--runroot").arg(storage.join("run")).args(args).env("TMPDIR", storage);
        command
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> String {
        run(&mut self.command(args)).unwrap().trim().to_owned()
    }

    fn stand_in(&self, image: &str, packages: &str, variables: &[&str]) {
        let files = install::cached(&install::name_for("stand-in", packages), |dir| {
            let mut bootstrap = Command::new(install::program("mmdebstrap", "mmdebstrap")?);
            bootstrap
                .args(["--variant=apt", &format!("--include={packages}"), "bookworm"])
                .arg(dir.join("root.tar"));
            // The image's own `apt-get` must reach the same mirror, by the same trust.
            bootstrap.args(sources()).arg("--setup-hook=mkdir -p \"$1/etc/apt/apt.conf.d\"");
            bootstrap.arg("--customize-hook=sync-in /etc/apt/apt.conf.d /etc/apt/apt.conf.d");
            run(bootstrap.arg("--customize-hook=copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs"))
                .map(drop)
        });
        let container = self.run(&["from", "scratch"]);
        self.run(&["add", &container, files.unwrap().join("root.tar").to_str().unwrap(), "/"]);
        variables.iter().for_each(|variable| drop(self.run(&["config", "--env", variable, &container])));
        self.run(&["commit", "--rm", &container, image]);
    }
}

fn sources() -> Vec<PathBuf> {
    let more =
        fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let all = more.filter(|path| path.file_stem().is_some_and(|stem| stem == "debian"));
    all.chain(["/etc/apt/sources.list".into()]).filter(|path| path.is_file()).collect()
}

#[test]
fn the_image_builds_from_a_c_toolchain_alone_and_runs_a_pipeline_as_its_own_user() {
    install::debian_packages(&["netavark"]).unwrap();
    let program = install::program("buildah", "buildah").unwrap();
    let buildah = Buildah { program, storage: tempfile::tempdir().unwrap() };
    buildah.stand_in(
        "docker.io/library/rust:1.95-bookworm",
        "build-essential,ca-certificates",
        &BUILD_VARIABLES,
    );
    buildah.stand_in(
        "docker.io/library/debian:bookworm-slim",
        "ca-certificates",
        &["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
    );

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    run(Command::new("cargo").args(["fetch", "--locked"]).current_dir(&root)).unwrap();
    let toolchain =
        format!("{}:/toolchain:ro", run(Command::new("rustc").args(["--print", "sysroot"])).unwrap().trim());
    let cargo_home =
        env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let crates = format!("{}:/cargo", cargo_home.display());
    let limits = ["--ulimit", "nproc=4096:4096", "--ulimit", "nofile=1024:1024"];
    let build = [
        "--pull=never",
        "--volume",
        &toolchain,
        "--volume",
        &crates,
        "--tag",
        "weir",
        root.to_str().unwrap(),
    ];
    buildah.run(&[&["bud"], &IN_CHROOT[..], &limits, &build].concat());

    let scene = Scene::new(2, Receiver::accepting());
    let files = Host::install(&scene.config(json!({ "handler": "builtin:webhook" })));
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(files.dir())).unwrap();
    let container = buildah.run(&[&["from", "--pull=never"], &limits[..], &["weir"]].concat());
    let (volume, listen) = (
        format!("{}:/etc/weir:ro", files.dir().display()),
        format!("WEIR_ADMIN__LISTEN={}", files.admin_address()),
    );
    let inside = |words: &[&str]| {
        buildah.command(
            &[&["run"], &IN_CHROOT[..], &["--volume", &volume, "--env", &listen, &container, "--"], words]
                .concat(),
        )
    };
    // buildah kills only `timeout`, which would leave the host running.
    let mut host =
        Process::spawn(&mut inside(&["timeout", "120", "setpriv", "--pdeathsig", "KILL", "weir", "run"]));
    scene.send(numbered(0..100, 10));
    eventually("the messages arrive", || scene.receiver.accepted_count() == 100);
    scene.assert_first_deliveries(0..100, 10);
    // In its first second a host still reports that it is joining.
    eventually("it is green, and its own user has the store", || {
        let said =
            run(&mut inside(&["sh", "-c", "stat -c %u /var/lib/weir/store.sqlite; weir status"])).unwrap();
        said.starts_with("65532\norders: green")
    });
    host.signal(Signal::TERM);
    host.wait();
}
