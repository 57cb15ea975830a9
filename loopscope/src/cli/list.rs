//! `loopscope list`: the processes that have a loop, with what tells them apart.

use std::collections::BTreeSet;

use serde::Serialize;

use super::print;
use crate::failure::Failure;
use crate::process::ElfCache;
use crate::process::identity::container::container_id;
use crate::process::identity::describe::{by_procfs, describe};
use crate::process::procfs::discovery::{self, Found};
use crate::process::procfs::status::Status;
use crate::reader::wait_for_all;
use crate::record::{Pid, Runtime};
use crate::runtime;

#[derive(clap::Args)]
pub struct List {
    /// Write one JSON object for each process, one a line
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn execute(self) -> Result<(), Failure> {
        let survey = discovery::with_loops();
        let rows = rows(survey.found);
        if self.json {
            print::json_lines(&rows)?;
        } else if rows.is_empty() {
            print::diagnostic("no process with an event loop was found");
        } else {
            let heading = Row::HEADING.map(String::from);
            print::table([heading].into_iter().chain(rows.iter().map(Row::cells)))?;
        }
        if survey.hidden > 0 {
            let why = match rustix::process::geteuid().is_root() {
                true => "they hold capabilities that this root lacks",
                false => "run with sudo to see them",
            };
            let hidden = survey.hidden;
            print::diagnostic(&format!("processes hidden for lack of privileges: {hidden}; {why}"));
        }
        Ok(())
    }
}

pub fn rows(processes: Vec<Found>) -> Vec<Row> {
    let binaries = ElfCache::default();
    let read = |&Found { pid, .. }: &Found| {
        let binaries = binaries.clone();
        move || (describe(pid), runtime::name_of(pid, &binaries))
    };
    let answers = wait_for_all(processes.iter().map(read));
    let row = |(found, answer): (Found, Result<_, _>)| {
        let (name, runtime) = answer.unwrap_or_else(|_| (by_procfs(found.pid), None));
        Row::read(found, name, runtime)
    };
    processes.into_iter().zip(answers).filter_map(row).collect()
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Row {
    pub pid: Pid,
    pub runtime: Option<Runtime>,
    name: String,
    pub ports: BTreeSet<u16>,
    container: Option<String>,
    inner_pid: Option<u32>,
    uid: u32,
    user: Option<String>,
}

impl Row {
    pub const HEADING: [&str; 7] =
        ["PID", "RUNTIME", "USER", "PORTS", "CONTAINER", "INNER PID", "PROGRAM"];

    /// `None` if the process has ended.
    fn read(Found { pid, ports }: Found, name: String, runtime: Option<Runtime>) -> Option<Self> {
        let status = Status::read(pid).ok()?;
        let uid = status.number("Uid")?;
        Some(Self {
            pid,
            runtime,
            name,
            ports,
            container: container_id(pid),
            inner_pid: status.inner_pid(),
            uid,
            user: uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into()),
        })
    }

    pub fn cells(&self) -> [String; 7] {
        [
            Some(self.pid.to_string()),
            self.runtime.map(|runtime| runtime.to_string()),
            self.user.clone().or(Some(self.uid.to_string())),
            self.ports_cell(),
            self.container.clone(),
            self.inner_pid.map(|pid| pid.to_string()),
            Some(self.name.clone()),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }

    fn ports_cell(&self) -> Option<String> {
        const SHOWN: usize = 5;
        let mut ports: Vec<_> = self.ports.iter().take(SHOWN).map(u16::to_string).collect();
        if self.ports.len() > SHOWN {
            ports.push(format!("+{} more", self.ports.len() - SHOWN));
        }
        (!ports.is_empty()).then(|| ports.join(","))
    }
}
