# shellcheck shell=sh
# The steps of `cargo xtask test-container`, for the guest's root. The task sets the variables, and
# puts install/common.sh first.
set -eu
: "${files:?}" "${archive:?}" "${binary:?}" "${binary_in_image:?}" "${port:?}"

start() {
    crun run --detach --config "$files/$1.json" --pid-file "/run/$1.pid" "$1" >"/run/$1.log" 2>&1
}

# From the daemon's own network, as the kubelet would ask.
get() {
    nsenter --net --target "$(cat /run/daemon.pid)" curl --silent --noproxy '*' "http://$1:$port/$2"
}

trap 'tail /run/*.log' EXIT
mkdir /run/image /run/host /run/recordings
mount -t tmpfs -o mode=755 image /run/image
tar --extract --file "$archive" --directory /run/image
cp "$binary" "/run/image$binary_in_image"
mount --bind / /run/host
# Node may lie in a home directory, which the app's user has to pass through.
chmod o+x /root /home/* 2>/dev/null || true
start app
start outsider

echo "== without its certificate authorities the image cannot export over https"
mount -t tmpfs hidden /run/image/etc/ssl
crun run --config "$files/daemon.json" bare 2>&1 | expect 'no certificate authorities'
umount /run/image/etc/ssl

echo "== with them it starts, in a cgroup namespace of its own, and answers on IPv6 and IPv4"
crun create --config "$files/daemon.json" --pid-file /run/daemon.pid daemon >/run/daemon.log 2>&1
nsenter --cgroup --target "$(cat /run/daemon.pid)" cat "/proc/$(cat /run/app.pid)/cgroup" |
    expect '^0::/\.\./\.\./\.\./kubepods-besteffort'
crun start daemon
await '^ok$' get '[::1]' healthz
await '^ok$' get 127.0.0.1 healthz

echo "== it names the stall of the pod in /kubepods.slice, and traces nothing else"
await '^loopscope_culprit.*container_id="a{12}".*pod_uid="a{8}-.*holdTheLoop.*/srv/frozen\.ts' get '[::1]' metrics
get '[::1]' metrics | expect '^loopscope_traced_processes 1$'
crun state outsider | expect '"status": "running"'
recorded_with_source /run/recordings
