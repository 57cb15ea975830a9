//! Where this kernel keeps the fields that are read. Rust has no CO-RE relocations, so the offsets
//! are looked up in the kernel's BTF and handed to the probes.

use std::collections::HashMap;
use std::fs::File;

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf, Struct, Type};
use loopscope_common::wire::{Offsets, SOCKET_WORDS};
use rustix::fs::{MemfdFlags, memfd_create};

use super::connections::FIELDS;
use crate::probe::host::BTF;

const STRUCTS: [&str; 18] = [
    "task_struct",
    "signal_struct",
    "tcp_sock",
    "pid",
    "upid",
    "pid_namespace",
    "xa_node",
    "cfs_rq",
    "files_struct",
    "fdtable",
    "file",
    "inode",
    "super_block",
    "socket",
    "sock",
    "sock_common",
    "eventpoll",
    "wait_queue_head",
];

/// The offsets that only the agent uses, beside those of the probes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub probes: Offsets,
    pub task_stack: u32,
    pub task_flags: u32,
    pub task_on_cpu: u32,
    pub task_switches: [u32; 2],
    pub task_pid_links: u32,
    pub pid_level: u32,
    pub pid_tasks: u32,
    pub upid_namespace: u32,
    pub namespace_ids: u32,
    pub node_shift: u32,
    pub node_slots: u32,
    /// The lists of an epoll instance: the threads that wait on it, and those who poll its fd.
    pub epoll_waiters: [u32; 2],
    pub socket_type: u32,
    /// `None` if this kernel lacks one of them.
    pub socket_words: Option<[u32; SOCKET_WORDS]>,
    /// The number of buffers that wait to be read, and of connections that wait to be accepted.
    pub sock_received: u32,
    pub sock_backlog: u32,
    pub sock_family: u32,
    pub sock_state: u32,
    /// Each is the socket's own, then its peer's.
    pub sock_ports: [u32; 2],
    pub sock_v4: [u32; 2],
    pub sock_v6: [u32; 2],
}

impl Layout {
    pub fn read() -> Result<Self> {
        let types = Types::read().with_context(|| format!("cannot read {BTF}"))?;
        let optional = |path| types.offset(path).unwrap_or(0);
        let needed = |path| {
            types.offset(path).with_context(|| {
                format!("this kernel has no {path}; loopscope needs Linux 5.15 or later")
            })
        };
        Ok(Self {
            probes: Offsets {
                task_pid: needed("task_struct.pid")?,
                task_tgid: needed("task_struct.tgid")?,
                task_state: needed("task_struct.__state")?,
                task_jobctl: needed("task_struct.jobctl")?,
                task_exit_code: needed("task_struct.exit_code")?,
                task_signal: needed("task_struct.signal")?,
                signal_oom_mm: needed("signal_struct.oom_mm")?,
                task_thread_pid: needed("task_struct.thread_pid")?,
                task_throttled: optional("task_struct.throttled"),
                task_cfs_rq: optional("task_struct.se.cfs_rq"),
                cfs_rq_throttle_count: optional("cfs_rq.throttle_count"),
                pid_numbers: needed("pid.numbers")?,
                upid_size: types.structs.get("upid").context("this kernel has no upid")?.size()
                    as u32,
                task_files: needed("task_struct.files")?,
                files_table: needed("files_struct.fdt")?,
                table_len: needed("fdtable.max_fds")?,
                table_files: needed("fdtable.fd")?,
                file_inode: needed("file.f_inode")?,
                inode_mode: needed("inode.i_mode")?,
                inode_system: needed("inode.i_sb")?,
                system_magic: needed("super_block.s_magic")?,
                file_private: needed("file.private_data")?,
                socket_sock: needed("socket.sk")?,
                sock_peer_port: needed("sock_common.skc_dport")?,
                socket_file: needed("socket.file")?,
                sock_protocol: needed("sock.sk_protocol")?,
            },
            task_stack: needed("task_struct.stack")?,
            task_flags: needed("task_struct.flags")?,
            task_on_cpu: needed("task_struct.on_cpu")?,
            task_switches: [needed("task_struct.nvcsw")?, needed("task_struct.nivcsw")?],
            task_pid_links: needed("task_struct.pid_links")?,
            pid_level: needed("pid.level")?,
            pid_tasks: needed("pid.tasks")?,
            upid_namespace: needed("upid.ns")?,
            namespace_ids: needed("pid_namespace.idr.idr_rt.xa_head")?,
            node_shift: needed("xa_node.shift")?,
            node_slots: needed("xa_node.slots")?,
            epoll_waiters: [
                needed("eventpoll.wq")? + needed("wait_queue_head.head")?,
                needed("eventpoll.poll_wait")? + needed("wait_queue_head.head")?,
            ],
            socket_type: needed("socket.type")?,
            socket_words: types.socket_words(),
            sock_received: needed("sock.sk_receive_queue.qlen")?,
            sock_backlog: needed("sock.sk_ack_backlog")?,
            sock_family: needed("sock_common.skc_family")?,
            sock_state: needed("sock_common.skc_state")?,
            sock_ports: [needed("sock_common.skc_num")?, needed("sock_common.skc_dport")?],
            sock_v4: [needed("sock_common.skc_rcv_saddr")?, needed("sock_common.skc_daddr")?],
            sock_v6: [
                optional("sock_common.skc_v6_rcv_saddr"),
                optional("sock_common.skc_v6_daddr"),
            ],
        })
    }
}

struct Types {
    btf: Btf,
    structs: HashMap<String, Struct>,
}

impl Types {
    fn read() -> Result<Self> {
        // Parsing all of it takes ten times the memory, and before 6.16 sysfs cannot be mapped.
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        std::io::copy(&mut File::open(BTF)?, &mut copy)?;
        let btf = Btf::from_file_with_backend(crate::fd::path(&copy), Backend::Mmap)?;
        let mut structs = HashMap::new();
        for kind in (1..).map_while(|id| btf.resolve_type_by_id(id).ok()) {
            if let Type::Struct(found) = kind
                && let Ok(name) = btf.resolve_name(&found)
                && STRUCTS.contains(&name.as_str())
            {
                structs.entry(name).or_insert(found);
                if structs.len() == STRUCTS.len() {
                    break;
                }
            }
        }
        Ok(Self { btf, structs })
    }

    fn socket_words(&self) -> Option<[u32; SOCKET_WORDS]> {
        // A kernel without IPv6 has no socket for which those words count.
        let offset = |&(path, within): &(&str, u32)| {
            Some(self.offset(path).or(path.contains("_v6_").then_some(0))? + within)
        };
        FIELDS.iter().map(offset).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// The offset of `struct.field.field`.
    fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let mut within = self.structs.get(names.next()?).cloned();
        let mut total = 0;
        for name in names {
            let (offset, inner) = self.member(&within?, name)?;
            total += offset;
            within = inner;
        }
        Some(total)
    }

    /// Looks through unnamed structs and unions too.
    fn member(&self, within: &Struct, name: &str) -> Option<(u32, Option<Struct>)> {
        within.members.iter().find_map(|member| {
            let inner = || match self.btf.resolve_chained_type(member) {
                Ok(Type::Struct(inner) | Type::Union(inner)) => Some(inner),
                _ => None,
            };
            let offset = member.bit_offset() / 8;
            match self.btf.resolve_name(member).unwrap_or_default().as_str() {
                "" => self.member(&inner()?, name).map(|(rest, found)| (offset + rest, found)),
                found if found == name => Some((offset, inner())),
                _ => None,
            }
        })
    }
}
