//! Under sudo, a link that the command or its checkout holds leads the tool nowhere that the user
//! could not go.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::PathBuf;

use loopscope_tests::*;
use tempfile::TempDir;

const USER: u32 = 54_321;
const SECRET: &str = "roots_secret = 1\n";

/// The user's `checkout`, beside a folder `roots` with a private file.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for name in ["", "roots", "checkout", "checkout/out"] {
            fs::create_dir_all(host.at(name)).unwrap();
            fs::set_permissions(host.at(name), Permissions::from_mode(0o755)).unwrap();
        }
        chown(host.at("checkout"), Some(USER), Some(USER)).unwrap();
        fs::write(host.at("roots/file"), SECRET).unwrap();
        fs::set_permissions(host.at("roots/file"), Permissions::from_mode(0o600)).unwrap();
        host
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sudo_check(&self, args: &[&str]) -> Ended {
        let mut command = loopscope(&["check", "--max-stall", "1s"]);
        command.args(args).current_dir(self.at("checkout"));
        command.env("SUDO_UID", USER.to_string()).env("SUDO_GID", USER.to_string());
        run(command)
    }
}

#[test]
fn a_link_that_the_command_plants_does_not_steer_a_report() {
    let host = Host::new();
    let plant = "rmdir out && ln -s ../roots out";
    let ended = host.sudo_check(&["--junit", "out/file", "--", "sh", "-c", plant]);
    assert!(ended.stderr.contains("symbolic link on the way"), "{ended:?}");
    assert_eq!(fs::read_to_string(host.at("roots/file")).unwrap(), SECRET);
}

#[test]
fn settings_that_link_to_a_private_file_are_not_read() {
    let host = Host::new();
    symlink("../roots/file", host.at("checkout/loopscope.toml")).unwrap();
    let ended = host.sudo_check(&["--", "true"]);
    ended.assert_status(2);
    assert!(ended.stderr.contains("Permission denied"), "{ended:?}");
    assert!(!ended.stderr.contains("secret"), "{ended:?}");
}
