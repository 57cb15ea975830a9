//! `loopscope inspect`: one look at a process, without probes.

use std::path::PathBuf;

use jiff::Timestamp;

use super::attach::listeners;
use super::{flags, print};
use crate::failure::Failure;
use crate::inspect::{Inspection, Options, inspect};
use crate::output::words::snapshot;
use crate::process::Handle;
use crate::record::{Body, Header, Pid, Record, RequestDetail};

#[derive(clap::Args)]
pub struct Inspect {
    /// The process to look at
    #[arg(value_parser = flags::pid, allow_negative_numbers = true, conflicts_with = "port")]
    pid: Option<Pid>,

    /// Look at whatever listens on this TCP port, in any network namespace
    #[arg(long, value_parser = flags::port)]
    port: Option<u16>,

    /// Write Records to stdout, one JSON object a line
    #[arg(long)]
    json: bool,

    /// What to write of the requests in flight
    #[arg(long, default_value = "route")]
    requests: RequestDetail,

    /// Also look for source maps in this directory; may be repeated
    #[arg(long, value_name = "DIR", value_parser = flags::directory)]
    source_maps: Vec<PathBuf>,

    /// Leave the source lines around a culprit out of the Records
    #[arg(long)]
    no_source: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<(), Failure> {
        let pids = match (self.pid, self.port) {
            (Some(pid), _) => vec![pid],
            (_, Some(port)) => listeners(port, || Ok(()))?,
            _ => {
                return Err(Failure::Usage(
                    "inspect needs a pid or --port; `loopscope list` shows both".into(),
                ));
            }
        };
        let processes: Vec<_> = pids.into_iter().map(Handle::open).collect::<Result<_, _>>()?;
        let (time, source_maps) = (Timestamp::now(), self.source_maps);
        let options = Options { requests: self.requests, source_maps, source: !self.no_source };
        let all: Vec<_> = inspect(&processes, &options).into_iter().collect::<Result<_, _>>()?;
        if !self.json {
            let pages = all.iter().map(|it| snapshot::page(&it.process, &it.snapshots));
            return print::lines([pages.collect::<Vec<_>>().join("\n\n")]);
        }
        let bodies = all.into_iter().flat_map(|Inspection { process, snapshots }| {
            [Body::Process(process)]
                .into_iter()
                .chain(snapshots.into_iter().map(|it| Body::Snapshot(it.into())))
        });
        let bodies = [Body::Header(Header::of_this_tool())].into_iter().chain(bodies);
        print::json_lines(&Vec::from_iter(bodies.map(|body| Record { body, time, offset_ns: 0 })))
    }
}
