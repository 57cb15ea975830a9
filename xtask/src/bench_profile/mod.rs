//! `cargo xtask bench-profile`: profiles three services with loopscope and with their runtime's usual
//! profiler at once, and compares the shares. The method is in `docs/measurements.md`.

mod shares;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::shares::Stacks;
use crate::bench::process::{self, Process};
use crate::bench::workload::{self, file, listening, wrk};
use crate::bench::{self, Setup};
use crate::command::{self, Run};
use crate::fetch::{self, npm, python};

const SECONDS: u64 = 20;
const WARM_UP: Duration = Duration::from_secs(12);
/// Shares from this one on must agree to within so much, and so much must be named.
const LEAST_SHARE: f64 = 0.05;
const MOST_DIFFERENCE: f64 = 0.03;
const LEAST_NAMED: f64 = 0.97;

#[derive(clap::Args)]
pub struct BenchProfile {
    /// Measure this loopscope instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The services to profile
    #[arg(long, value_enum, value_delimiter = ',', default_value = "express,next,fastapi")]
    services: Vec<Service>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Service {
    Express,
    Next,
    Fastapi,
}

impl BenchProfile {
    pub fn run(&self) -> Result<()> {
        let setup = bench::prepare(self.binary.as_deref(), SECONDS, &[fetch::MIDDLEWARE])?;
        if command::sudo()?.is_some() {
            return bench::rerun_as_root(self.binary.is_some(), &setup.binary);
        }
        println!("{}.", bench::machine(&setup)?);
        let mut is_met = true;
        for service in &self.services {
            is_met &= service.compare(&setup).with_context(|| format!("{service:?} failed"))?;
        }
        ensure!(is_met, "a share differs by more than 3 points, or under 97% is named");
        Ok(())
    }
}

impl Service {
    fn compare(self, setup: &Setup) -> Result<bool> {
        let (folder, port) = (tempfile::tempdir()?, workload::free_port()?);
        let (mut command, own) = self.command(setup, folder.path(), port)?;
        let mut server = listening(command.current_dir(&folder), port)?;
        let _load = Process::start(&mut wrk(setup, port, 20, 3 * SECONDS))?;
        sleep(WARM_UP);

        let (pid, recording) = (server.pid().to_string(), folder.path().join("recording.zst"));
        let mut attach = process::command(&setup.binary, None);
        attach.args(["attach", &pid, "--json", "--record"]).arg(&recording);
        let agent = Process::start(&mut attach)?;
        agent.expect(|line| line.contains(r#""type":"loop""#).then_some(()))?;
        let theirs = if self == Self::Fastapi {
            let mut spy = Command::new(python::with_packages()?.with_file_name("py-spy"));
            spy.args([
                "record",
                "--format",
                "raw",
                "--full-filenames",
                "--rate",
                "200",
                "--pid",
                &pid,
            ]);
            spy.args(["--duration", &SECONDS.to_string(), "--output", "raw"])
                .current_dir(&folder)
                .read()?;
            Stacks::of_py_spy(&fs::read_to_string(folder.path().join("raw"))?)?
        } else {
            server.printed().for_each(drop);
            server.tell("cpu-prof on")?;
            sleep(setup.cell);
            server.tell("cpu-prof off")?;
            server.tell("save on")?;
            Stacks::of_cpuprofile(&fs::read_to_string(folder.path().join("v8.cpuprofile"))?)?
        };
        agent.interrupt()?;
        let mut report = Command::new(&setup.binary);
        let ours = Stacks::of_cpuprofile(
            &report.arg("report").arg(&recording).args(["--format", "cpuprofile"]).read()?,
        )?;

        let (named, kb) = (ours.named(), fs::metadata(&recording)?.len() / 1000);
        println!("\n{self:?}: {:.1}% named, and {kb} kB of recording.\n", named * 100.0);
        println!("| Function | loopscope | The other profiler |\n|---|---|---|");
        let sides = [ours, theirs].map(|it| it.shares(own));
        let mut is_met = named >= LEAST_NAMED;
        for name in sides.iter().flat_map(|it| it.keys()).collect::<BTreeSet<_>>() {
            let [ours, theirs] = sides.each_ref().map(|it| it.get(name).copied().unwrap_or(0.0));
            if ours.max(theirs) >= LEAST_SHARE {
                println!("| `{name}` | {:.1}% | {:.1}% |", ours * 100.0, theirs * 100.0);
                is_met &= (ours - theirs).abs() <= MOST_DIFFERENCE;
            }
        }
        Ok(is_met)
    }

    /// Also a part of the path of each of its own files.
    fn command(self, setup: &Setup, folder: &Path, port: u16) -> Result<(Command, &'static str)> {
        let mut node = process::command(&setup.node, Some(setup.server_core));
        node.arg(file("server.js")).arg(port.to_string());
        match self {
            Self::Express => {
                node.arg(workload::middleware()).env("NODE_PATH", &setup.node_path);
                Ok((node, "/workloads/profile/"))
            }
            Self::Next => {
                Command::new("cp").arg("-rT").arg(file("next")).arg(folder).run()?;
                let modules = npm::install(&setup.node, fetch::NEXT)?;
                Command::new("cp").arg("-r").arg(modules).arg(folder).run()?;
                let mut build = Command::new(&setup.node);
                build.args(["node_modules/next/dist/bin/next", "build", "--webpack"]);
                build.env("NEXT_TELEMETRY_DISABLED", "1").current_dir(folder).run_aside()?;
                node.arg(folder.join("serve.js")).env("NODE_ENV", "production");
                Ok((node, "/.next/server/app/"))
            }
            Self::Fastapi => {
                let mut python =
                    process::command(python::with_packages()?, Some(setup.server_core));
                python.arg(file("catalog.py")).arg(port.to_string());
                Ok((python, "/xtask/bench/"))
            }
        }
    }
}
