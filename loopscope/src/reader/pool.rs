//! Reads what a process's memory says of libuv's thread pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use loopscope_common::pool::Kind;

use super::{Libuv, Reader, Request};
use crate::record::Tid;

pub struct PoolState {
    pub size: u32,
    /// As `PoolLayout::queued` gives it.
    pub queued: Result<Vec<Kind>, usize>,
    /// Of the threads that were asked about, those that are running work.
    pub running: BTreeMap<Tid, Kind>,
}

impl Reader {
    /// Unanswered if the pool has not started.
    pub fn pool(&self, libuv: Arc<Libuv>, threads: Vec<Tid>) -> Request<PoolState> {
        self.ask(move |image, kernel| {
            let bias = image.modules.iter().find(|it| Arc::ptr_eq(&it.elf, &libuv.elf))?.bias;
            let layout = libuv.pool.as_ref()?;
            let (size, queued) =
                (layout.size(&image.memory, bias)?, layout.queued(&image.memory, bias));
            if !threads.is_empty() {
                // They may have started since the map was read.
                image.modules.refresh();
            }
            let running = |tid| {
                let sp = kernel.task(tid)?.registers.sp;
                let stack = sp..image.modules.mapping_at(sp)?.end;
                Some((tid, layout.running(&image.memory, bias, stack)?))
            };
            Some(PoolState {
                size,
                queued,
                running: threads.into_iter().filter_map(running).collect(),
            })
        })
    }
}
