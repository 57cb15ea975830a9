//! The `loopscope` command.

fn main() -> std::process::ExitCode {
    loopscope::main()
}
