//! libFuzzer over the target that `LOOPSCOPE_FUZZ` names. `cargo xtask fuzz` builds and runs it.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
mod fuzzer {
    use std::sync::LazyLock;

    use loopscope::fuzz::Target;

    static TARGET: LazyLock<Target> = LazyLock::new(|| {
        let name = std::env::var("LOOPSCOPE_FUZZ").unwrap_or_default();
        Target::named(&name).expect("LOOPSCOPE_FUZZ must name a target")
    });

    libfuzzer_sys::fuzz_target!(|input: &[u8]| {
        (TARGET.read)(input);
    });

    libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], size: usize, most: usize, seed: u32| {
        if seed.is_multiple_of(4) {
            return libfuzzer_sys::fuzzer_mutate(room, size, most);
        }
        let mut input = room[..size].to_vec();
        TARGET.mutate(&mut input, seed.into());
        input.truncate(most);
        room[..input.len()].copy_from_slice(&input);
        input.len()
    });
}

#[cfg(not(fuzzing))]
fn main() -> std::process::ExitCode {
    eprintln!("this was built without libFuzzer; run `cargo xtask fuzz`");
    std::process::ExitCode::FAILURE
}
