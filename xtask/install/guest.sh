# shellcheck shell=sh
# The steps of `cargo xtask test-install`, for the guest's root. Each installs loopscope as an
# ordinary user with sudo, uses it, and removes it. The task sets the variables, puts common.sh
# first, and calls the steps.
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
# As with nvm and PM2: Node, the app and the pid files are all in a home that is closed to others.
chmod 700 .
mkdir .node
mount --bind "$(dirname "$node")/.." .node
setpriv --reuid tester --regid users --init-groups ".node/bin/$(basename "$node")" pm2.js "$PWD/.pm2" frozen.js &
target=$(await '^[0-9]+$' cat .pm2/pids/shop-0.pid)

as_user() {
    echo "\$ $1" >&2
    setpriv --reuid tester --regid users --init-groups --reset-env sh -ec "$1"
}

main_job() {
    as_user "sudo loopscope attach $target --duration 3s" | expect 'holdTheLoop.*frozen.ts:7'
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
    await '^loopscope_culprit.*pm2_app="shop".*holdTheLoop.*/home/operator/frozen\.ts' \
        curl --silent --noproxy '*' 127.0.0.1:9464/metrics ||
        { journalctl --no-pager --unit loopscope; return 1; }
}

from_deb() {
    as_user "$1"
    main_job
    extras
    systemctl is-active loopscope | expect '^inactive$'
    as_user 'sudo systemctl enable --now loopscope'
    daemon_names_the_stall
    await 'phase="timers"' curl --silent --noproxy '*' 127.0.0.1:9464/metrics
    recorded_with_source /var/lib/loopscope
    as_user 'sudo systemctl reload loopscope'

    recording=$(find /var/lib/private/loopscope -name '*.jsonl' | head -n 1)
    echo '# edited' >>/etc/loopscope/daemon.toml
    before=$(systemctl show --value --property MainPID loopscope)
    as_user "$1"
    [ "$(systemctl show --value --property MainPID loopscope)" != "$before" ]
    daemon_names_the_stall
    [ -s "$recording" ]
    expect '^# edited$' </etc/loopscope/daemon.toml
    as_user 'sudo dpkg --purge loopscope'
    systemctl is-active loopscope | expect '^inactive$'
    [ ! -e /usr/bin/loopscope ] && [ ! -e /etc/loopscope ]
}
