//! Many uprobes on one link, which Linux has had since 6.6 and aya does not wrap. Such a link is
//! cheaper to hit than a perf event, and closes in one wait rather than one for each uprobe.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};
use aya_obj::{Object, ProgramSection};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

/// The uprobe programs, loaded for such links.
pub struct MultiUprobes(HashMap<String, OwnedFd>);

impl MultiUprobes {
    /// Loads them against the maps of `ebpf`, which came from the same object.
    pub fn load(object: &[u8], ebpf: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(object)?;
        let maps = std::mem::take(&mut object.maps);
        let fds = maps.iter().filter_map(|(name, map)| {
            let (Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::ProgramArray(data)
            | Map::Queue(data)
            | Map::RingBuf(data)) = ebpf.map(name)?
            else {
                return None;
            };
            Some((name.as_str(), data.fd().as_fd().as_raw_fd(), map))
        });
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(fds, &sections)?;
        object.relocate_calls(&sections)?;

        let mut programs = HashMap::new();
        for (name, program) in &object.programs {
            if !matches!(program.section, ProgramSection::UProbe { .. }) {
                continue;
            }
            let code =
                &object.functions.get(&program.function_key()).context("no code")?.instructions;
            let mut attr = zeroed();
            attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            attr.__bindgen_anon_3.expected_attach_type = ATTACH_TYPE;
            attr.__bindgen_anon_3.insn_cnt = code.len() as u32;
            attr.__bindgen_anon_3.insns = code.as_ptr() as u64;
            attr.__bindgen_anon_3.license = program.license.as_ptr() as u64;
            let mut label = [0; 16];
            label[..15].iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
            attr.__bindgen_anon_3.prog_name = label;
            programs.insert(name.clone(), new_fd(bpf_cmd::BPF_PROG_LOAD, &attr)?);
        }
        let loaded = Self(programs);
        // The first kernels with these links scoped them to a thread, not to its process. The change
        // that mended that also began to refuse a negative pid, and nothing can attach to `/`.
        let any = loaded.0.keys().next().context("no uprobe programs")?;
        let refusal = loaded.attach(any, Path::new("/"), u32::MAX, &[0], &[0]).err();
        let control = loaded.attach(any, Path::new("/"), 0, &[0], &[0]).err();
        let errno = |error: Option<io::Error>| error.and_then(|error| error.raw_os_error());
        anyhow::ensure!(
            (errno(refusal), errno(control)) == (Some(libc::EINVAL), Some(libc::EBADF))
        );
        Ok(loaded)
    }

    pub fn attach(
        &self,
        program: &str,
        path: &Path,
        pid: u32,
        offsets: &[u64],
        cookies: &[u64],
    ) -> io::Result<OwnedFd> {
        let program = self.0.get(program).ok_or(io::ErrorKind::NotFound)?;
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut attr = zeroed();
        attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attr.link_create.attach_type = ATTACH_TYPE;
        attr.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
        attr.link_create.__bindgen_anon_3.uprobe_multi.cnt =
            offsets.len().min(cookies.len()) as u32;
        attr.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
        new_fd(bpf_cmd::BPF_LINK_CREATE, &attr)
    }
}

fn zeroed() -> bpf_attr {
    // SAFETY: it is a union of structs of integers.
    unsafe { std::mem::zeroed() }
}

fn new_fd(command: bpf_cmd, attr: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: both commands only read `attr` and what it points to, and check each address.
    let fd = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, attr as *const bpf_attr, size_of::<bpf_attr>())
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: on success both return a new fd, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
