//! Shares what was worked out from one file with other copies of the same build.
//!
//! A build id is only a claim, and a layout from a forged file would put a uprobe inside another
//! process's instruction. So every read behind a result goes into a keyed hash as it is made, and
//! another file gets the result only if the same reads of that file give the same hash.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use super::{Elf, Source, read_at};
use crate::locked;

/// Files with equal headers and other contents. Each costs a newcomer one more comparison.
const MOST_VARIANTS: usize = 4;

type Value = dyn Any + Send + Sync;
/// By the type of the result, and the hash of all that it rests on beside its reads.
type Offers = HashMap<(TypeId, u64), Vec<Offer>>;

/// Random, and never shown, so that no file can be made to match another's hash.
static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static OFFERS: LazyLock<Mutex<Offers>> = LazyLock::new(Mutex::default);

thread_local! {
    static TRAIL: RefCell<Option<Trail>> = const { RefCell::new(None) };
}

/// The reads of one piece of work, each an offset and a length.
struct Trail {
    reads: Vec<(u64, usize)>,
    hasher: DefaultHasher,
}

#[derive(Clone)]
struct Offer {
    reads: Arc<[(u64, usize)]>,
    digest: u64,
    value: Weak<Value>,
}

/// A result, and the hash of what it was worked out from.
pub(super) struct Worked<T> {
    pub value: Arc<T>,
    pub digest: u64,
}

/// The layouts that one file holds, by their type.
pub(super) type Layouts = Mutex<HashMap<TypeId, Arc<Value>>>;

impl Elf {
    /// The result of `decode`, which runs once for this file and its verified copies. There is one
    /// result for each type. It may rest on the file's symbols, functions and bytes, and no more.
    pub fn decoded<T: Clone + Send + Sync + 'static>(&self, decode: impl FnOnce() -> T) -> T {
        let known = locked(&self.layouts).get(&TypeId::of::<T>()).cloned();
        if let Some(known) = known.as_ref().and_then(|known| known.downcast_ref::<T>()) {
            return known.clone();
        }
        // The indexes answer without a read, so they have to be the same as well.
        let basis = self.basis.map(|headers| {
            let tables: Vec<_> = self.tables.iter().map(|it| it.digests(&self.file)).collect();
            digest_of((headers, tables, self.frame_index()))
        });
        let value = share(&self.file, basis, decode).value;
        locked(&self.layouts).insert(TypeId::of::<T>(), value.clone());
        T::clone(&value)
    }

    /// Lets this file give results to its copies, and take theirs.
    pub(in crate::process) fn among_copies(mut self) -> Self {
        let headers =
            digest_of((&self.build_id, self.machine, &self.segments, &self.bss, &self.eh_frame));
        self.tables.iter_mut().for_each(|table| table.share_on(headers));
        Self { basis: Some(headers), ..self }
    }
}

pub(super) fn digest_of(value: impl Hash) -> u64 {
    KEY.hash_one(value)
}

/// Adds a read to the trail of the work that this thread is doing, if any.
pub(super) fn note_read(offset: u64, len: usize, bytes: Option<&[u8]>) {
    TRAIL.with_borrow_mut(|trail| {
        if let Some(trail) = trail {
            trail.reads.push((offset, len));
            (offset, bytes).hash(&mut trail.hasher);
        }
    });
}

/// Does `work` on a file, unless another file with this `basis` had the same bytes for it to read.
/// Without a basis nothing is shared.
pub(super) fn share<T: Send + Sync + 'static>(
    file: &Source,
    basis: Option<u64>,
    work: impl FnOnce() -> T,
) -> Worked<T> {
    let Some(basis) = basis else { return Worked { value: Arc::new(work()), digest: 0 } };
    let key = (TypeId::of::<T>(), basis);
    let offers = locked(&OFFERS).get(&key).cloned().unwrap_or_default();
    let verified = offers.iter().rev().find_map(|offer| {
        let value = offer.value.upgrade()?.downcast().ok()?;
        let reread = || offer.reads.iter().for_each(|&(at, len)| drop(read_at(file, at, len)));
        let ((), _, digest) = trailed(basis, reread);
        (digest == offer.digest).then_some(Worked { value, digest })
    });
    verified.unwrap_or_else(|| {
        let (value, reads, digest) = trailed(basis, work);
        let value = Arc::new(value);
        let mut all = locked(&OFFERS);
        all.retain(|_, offers| {
            offers.retain(|offer| offer.value.strong_count() > 0);
            !offers.is_empty()
        });
        let offers = all.entry(key).or_default();
        if offers.len() < MOST_VARIANTS {
            let weak: Weak<T> = Arc::downgrade(&value);
            offers.push(Offer { reads: reads.into(), digest, value: weak });
        }
        Worked { value, digest }
    })
}

/// The result of `work`, its reads, and the hash of what they gave.
fn trailed<T>(basis: u64, work: impl FnOnce() -> T) -> (T, Vec<(u64, usize)>, u64) {
    let mut hasher = KEY.build_hasher();
    hasher.write_u64(basis);
    let outer = TRAIL.replace(Some(Trail { reads: Vec::new(), hasher }));
    let value = work();
    let trail = TRAIL.replace(outer);
    let (reads, digest) = trail.map(|it| (it.reads, it.hasher.finish())).unwrap_or_default();
    (value, reads, digest)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::process::fixtures::compile;

    /// `uv_run` is `mov eax, 0x909090c3; ret`.
    const LIBRARY: &str = r#"asm(".text; .globl uv_run; .type uv_run, @function; uv_run:"
        ".byte 0xb8, 0xc3, 0x90, 0x90, 0x90, 0xc3; .size uv_run, 6");
        int probe_one = 1;"#;

    /// Each test has a build id of its own, as what is shared is shared by the whole process.
    fn library(build_id: &str) -> Vec<u8> {
        let flags = ["-shared", "-fPIC", &format!("-Wl,--build-id={build_id}")];
        let (_directory, path) = compile(LIBRARY, &flags);
        std::fs::read(path).unwrap()
    }

    fn copy(bytes: &[u8]) -> Elf {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        Elf::open(file).unwrap().among_copies()
    }

    fn forged(bytes: &[u8], from: &[u8], to: &[u8]) -> Elf {
        let mut forged = bytes.to_vec();
        for at in memchr::memmem::find_iter(bytes, from) {
            forged[at..][..to.len()].copy_from_slice(to);
        }
        copy(&forged)
    }

    /// As a layout is worked out, on which uprobes are then put.
    fn code_of(elf: &Elf) -> Option<Vec<u8>> {
        elf.decoded(|| elf.read(elf.symbol("uv_run")?.address, 2))
    }

    fn shares_indexes(one: &Elf, other: &Elf) -> bool {
        let mut tables = one.tables.iter().zip(&other.tables);
        tables.all(|(ours, theirs)| ours.indexes(&one.file) == theirs.indexes(&other.file))
    }

    #[test]
    fn copies_of_one_build_have_one_index_and_are_decoded_once() {
        let bytes = library("0x5ca1e001");
        let (first, second, runs) = (copy(&bytes), copy(&bytes), Cell::new(0));
        let code = |elf: &Elf| {
            elf.decoded(|| {
                runs.set(runs.get() + 1);
                elf.read(elf.symbol("uv_run")?.address, 2)
            })
        };
        for elf in [&first, &second, &second] {
            assert_eq!(code(elf), Some(vec![0xb8, 0xc3]));
        }
        assert!(shares_indexes(&first, &second));
        drop(first);
        assert_eq!((code(&copy(&bytes)), runs.get()), (Some(vec![0xb8, 0xc3]), 1));
    }

    #[test]
    fn a_forged_build_id_does_not_pass_off_other_code() {
        let bytes = library("0x5ca1e002");
        let forger = forged(&bytes, &[0xb8, 0xc3, 0x90, 0x90, 0x90], &[0x50]);
        assert_eq!(code_of(&forger), Some(vec![0x50, 0xc3]));
        let victim = copy(&bytes);
        assert_eq!(victim.build_id, forger.build_id);
        assert!(shares_indexes(&victim, &forger));
        assert_eq!(code_of(&victim), Some(vec![0xb8, 0xc3]));
    }

    #[test]
    fn a_forged_build_id_does_not_hide_a_symbol() {
        let bytes = library("0x5ca1e003");
        let forger = forged(&bytes, b"uv_run", b"no_run");
        assert!(code_of(&forger).is_none());
        let victim = copy(&bytes);
        assert_eq!(victim.build_id, forger.build_id);
        assert!(code_of(&victim).is_some());
        assert!(!shares_indexes(&victim, &forger));
    }

    #[test]
    fn a_forger_gains_nothing_by_becoming_a_true_copy_afterwards() {
        let bytes = library("0x5ca1e004");
        let forger = forged(&bytes, b"probe_one", b"other");
        forger.index();
        std::fs::write(forger.probe_path(), &bytes).unwrap();
        assert!(copy(&bytes).symbol("probe_one").is_some());
    }
}
