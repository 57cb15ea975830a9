# shellcheck shell=sh
# The steps of `cargo xtask test-install`, for the guest's root. Each installs loopscope as an
# ordinary user with sudo, uses it, and removes it. The task sets the variables and calls the steps.
set -eu
: "${checkout:?}" "${home:?}" "${node:?}"

cp -r "$home" /home/operator
useradd --home-dir /home/operator --gid users --no-create-home tester
chown -R tester /home/operator
printf '%s\n' 'Defaults secure_path="/sbin:/bin:/usr/sbin:/usr/bin"' 'tester ALL=NOPASSWD: ALL' >/etc/sudoers
echo "127.0.0.1 $(uname -n)" >>/etc/hosts
rm -f /usr/bin/loopscope
# dpkg starts with no packages, so the .deb can depend on none, and sets off no trigger.
mount -t tmpfs empty /var/lib/dpkg
mkdir /var/lib/dpkg/info /var/lib/dpkg/updates
touch /var/lib/dpkg/status
mount -t tmpfs hidden "$checkout"
cd /home/operator
"$node" frozen.js &
target=$!

as_user() {
    echo "\$ $1" >&2
    setpriv --reuid tester --regid users --init-groups --reset-env sh -ec "$1"
}

# Prints the lines of stdin that match, and all of it if none does.
expect() {
    cat >/run/seen
    grep -E -- "$1" /run/seen || { cat /run/seen; echo "expected: $1"; return 1; }
}

main_job() {
    as_user "sudo loopscope attach $target --duration 3s" | expect 'holdTheLoop.*frozen.js:5'
    as_user 'sudo loopscope run -- id -un' 2>/dev/null | expect '^tester$'
}

extras() {
    as_user 'man loopscope-attach' | expect '^ *--threshold'
    bash -c '. /usr/share/bash-completion/completions/loopscope; complete -p' | expect 'loopscope$'
    systemd-analyze verify /usr/lib/systemd/system/loopscope.service
}

from_source() {
    as_user "rm -rf .cargo; cp -r $1 .cargo"
    as_user "$2"
    main_job
    rm /usr/bin/loopscope
}

from_tarball() {
    as_user "$1"
    main_job
    extras
}

daemon_names_the_stall() {
    for _ in $(seq 20); do
        sleep 1
        curl --silent --noproxy '*' 127.0.0.1:9464/metrics >/run/metrics || true
        if grep -q holdTheLoop /run/metrics; then break; fi
    done
    expect 'holdTheLoop' </run/metrics || { journalctl --no-pager --unit loopscope; return 1; }
}

from_deb() {
    as_user "$1"
    main_job
    extras
    systemctl is-active loopscope | expect '^inactive$'
    as_user 'sudo systemctl enable --now loopscope'
    daemon_names_the_stall
    expect 'phase="timers"' </run/metrics
    find /var/lib/loopscope/ -type f | expect 'jsonl'
    as_user 'sudo systemctl reload loopscope'

    before=$(systemctl show --value --property MainPID loopscope)
    as_user "$1"
    [ "$(systemctl show --value --property MainPID loopscope)" != "$before" ]
    daemon_names_the_stall
    as_user 'sudo dpkg --purge loopscope'
    systemctl is-active loopscope | expect '^inactive$'
    [ ! -e /usr/bin/loopscope ] && [ ! -e /etc/loopscope ]
}
