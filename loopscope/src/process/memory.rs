//! Reads a target's memory without stopping it or writing to it.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::record::Pid;

/// Lengths often come from the target, so none may size an allocation unchecked.
const MAX_BYTES: usize = 64 << 20;
pub const MOST_PATH: usize = 1024;
/// No other program can be up and running under a pid this soon after the last one was seen.
const STILL_THE_SAME: Duration = Duration::from_micros(200);

/// An address space, live or copied. Any read may fail, and a live one may change between reads.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Some(u64::from_ne_bytes(bytes))
    }

    fn u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes)?;
        Some(u32::from_ne_bytes(bytes))
    }

    /// The words of as many as `len` bytes.
    fn words(&self, address: u64, len: usize) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, len)?;
        Some(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
    }

    /// Fails for a `len` above 64 MB.
    fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = (len <= MAX_BYTES).then(|| vec![0; len])?;
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// A C string that is not empty, cut to `MOST_PATH` bytes.
    fn path(&self, address: u64) -> Option<String> {
        // The string may end just before a page that is not mapped.
        let to_page_end = 4096 - (address % 4096) as usize;
        let bytes = self
            .bytes(address, MOST_PATH)
            .or_else(|| self.bytes(address, to_page_end.min(MOST_PATH)))?;
        let path = bytes.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
        Some(String::from_utf8_lossy(path).into_owned())
    }
}

/// The address space that a process had when this was opened. Reads fail once the process has
/// exited or called `exec`, so a reused pid is never read by mistake.
#[derive(Debug)]
pub struct LiveMemory {
    pid: Pid,
    file: File,
    /// When `file` last gave a byte.
    seen: Cell<Option<Instant>>,
}

impl LiveMemory {
    pub fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self { pid, file: File::open(format!("/proc/{pid}/mem"))?, seen: Cell::default() })
    }
}

impl Memory for LiveMemory {
    /// While a read of `mem` waits for a page, some kernels keep the process's mmap lock, and not even
    /// SIGKILL ends it. `process_vm_readv` lets go, but it goes by pid. So now and then one byte of the
    /// page that it has brought in is read again, to see that this is still the same address space.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let len = into.len();
        let ours = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: len };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: len };
        // SAFETY: the kernel writes at most `len` bytes to `into`, and checks the other address.
        let read = unsafe { libc::process_vm_readv(self.pid.0 as i32, &ours, 1, &theirs, 1, 0) };
        let is_unmapped = io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT);
        let now = Instant::now();
        let is_same = self.seen.get().is_some_and(|seen| now < seen + STILL_THE_SAME);
        let again = match usize::try_from(read) {
            Ok(read) if read == len && (is_same || len == 0) => return Some(()),
            // Not over the first byte, which may have changed since the rest was read.
            Ok(read) if read == len => &mut [0],
            // A filter may deny the call, and it fails once the main thread has left.
            Err(_) if !is_unmapped => into,
            _ => return None,
        };
        self.file.read_exact_at(again, address).ok()?;
        self.seen.set(Some(now));
        Some(())
    }
}

/// The first bytes of a process's arguments, which lie in its memory.
pub(super) fn command_line(pid: Pid, most: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    File::open(format!("/proc/{pid}/cmdline"))?.take(most).read_to_end(&mut line)?;
    Ok(line)
}

/// Returns once the process's mmap lock could be taken, or the process is gone.
pub fn wait_for_mmap_lock(pid: Pid) {
    let _ = command_line(pid, 1);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU64};

    use super::*;
    use crate::process::fixtures::{Running, compile};

    #[test]
    fn reads_what_is_mapped_and_nothing_else() {
        let memory = LiveMemory::open(Pid(std::process::id())).unwrap();
        let value = std::hint::black_box(Box::new(0x0123_4567_89ab_cdef_u64));
        let address = &raw const *value as u64;
        assert_eq!(memory.word(address), Some(*value));
        assert_eq!(memory.bytes(address, usize::MAX), None);
        assert_eq!(memory.word(0), None);
        assert_eq!(memory.word(u64::MAX), None);
    }

    #[test]
    fn a_word_that_keeps_changing_is_read_as_one_of_its_values() {
        static WORD: AtomicU64 = AtomicU64::new(0);
        let (own, is_done) = (Pid(std::process::id()), AtomicBool::new(false));
        let words: BTreeSet<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    WORD.fetch_xor(u64::MAX, Relaxed);
                }
            });
            // The first read of each one checks that the address space is the same.
            let read = |_| LiveMemory::open(own).ok()?.word(WORD.as_ptr() as u64);
            let words = (0..300).map(read).collect();
            is_done.store(true, Relaxed);
            words
        });
        assert!(words.iter().all(|word| matches!(word, Some(0 | u64::MAX))), "{words:x?}");
    }

    #[test]
    fn the_next_program_of_a_process_is_not_read() {
        let source = r#"#include <stdio.h>
            #include <unistd.h>
            int marker = 7;
            int main(int count, char **words) {
                printf("%lu\n", (unsigned long)&marker);
                fflush(stdout);
                if (count > 1) return getchar();
                char path[4200];
                sprintf(path, "%s.go", words[0]);
                while (access(path, F_OK)) usleep(1000);
                execl(words[0], words[0], "again", NULL);
            }"#;
        let (_directory, program) = compile(source, &["-no-pie"]);
        let mut process = Running::start(&mut std::process::Command::new(&program));
        let address: u64 = process.line().parse().unwrap();
        let before = LiveMemory::open(process.pid()).unwrap();
        assert_eq!(before.u32(address), Some(7));
        File::create(format!("{}.go", program.display())).unwrap();
        process.line();
        assert_eq!(LiveMemory::open(process.pid()).unwrap().u32(address), Some(7));
        assert_eq!(before.u32(address), None);
    }
}
