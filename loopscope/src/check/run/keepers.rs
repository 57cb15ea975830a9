//! What keeps the processes of a run alive when its time is up.

use crate::check::verdict::KeptAlive;
use crate::inspect::{Inspection, Options, inspect};
use crate::output::words::{clean, handles};
use crate::process::Handle;
use crate::record::{Activity, HandleKind, RequestDetail};
use crate::trace::Settings;

/// The newest are looked at.
const MOST_PROCESSES: usize = 16;
const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct Keepers(pub Vec<KeptAlive>);

impl Keepers {
    pub fn of(left: &[Handle], settings: &Settings) -> Self {
        let source_maps = settings.source_maps.clone();
        let options = Options { requests: RequestDetail::Off, source_maps, source: false };
        let mut found = Vec::new();
        // One after another, as each look has a time limit.
        for process in left.iter().rev().take(MOST_PROCESSES) {
            let inspections =
                inspect(std::slice::from_ref(process), &options).into_iter().flatten();
            found.extend(inspections.filter_map(kept_alive));
        }
        // A process that only waits for its children, as npm does, is not the one to look into.
        let is_of_child =
            |kind| matches!(kind, HandleKind::Process | HandleKind::Pipe | HandleKind::Signal);
        let only_waits = |it: &KeptAlive| it.handles.iter().all(|it| is_of_child(it.kind));
        if !found.iter().all(only_waits) {
            found.retain(|it| !only_waits(it));
        }
        Self(found)
    }

    pub fn words(&self) -> String {
        let of_process = |KeptAlive { pid, process, handles }: &KeptAlive| {
            format!(
                "{} (pid {pid}) is kept alive by {}",
                clean(process),
                handles::lines(handles).join(" and ")
            )
        };
        Vec::from_iter(self.0.iter().take(MOST_NAMED).map(of_process)).join("; ")
    }
}

fn kept_alive(Inspection { process, snapshots }: Inspection) -> Option<KeptAlive> {
    let running = snapshots.into_iter().filter(|it| it.state != Activity::Frozen);
    let handles: Vec<_> =
        running.flat_map(|it| it.handles).filter(|it| it.keeps_alive == Some(true)).collect();
    (!handles.is_empty()).then_some(KeptAlive { pid: process.pid, process: process.name, handles })
}
