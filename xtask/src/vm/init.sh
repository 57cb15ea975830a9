#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. It lays a layer in memory over the host's read-only root, and runs
# /run/job/run there. If its argument is `systemd`, that does the running.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /lower /programs /upper /root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
depmod
for module in virtio_pci 9pnet_virtio 9p overlay fuse; do
    # A kernel may have it built in.
    modprobe -q "$module" || true
done
ip link set lo up

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,ro,cache=loose" host /lower
layers=/lower
# A guest with another CPU than the host's has programs of its own.
if grep -qs programs /sys/bus/virtio/devices/*/mount_tag; then
    mount -t 9p -o "$options,ro,cache=loose" programs /programs
    layers=/programs:/lower
fi
mount -t tmpfs upper /upper
mkdir /upper/files /upper/work
mount -t overlay -o "lowerdir=$layers,upperdir=/upper/files,workdir=/upper/work" root /root

mount -t tmpfs run /root/run
mkdir /root/run/job
mount -t 9p -o "$options" job /root/run/job
cp /bin/busybox /root/run/
for system in proc sys dev; do
    mount -o move "/$system" "/root/$system"
done
mkdir -p /root/dev/pts /root/dev/shm
mount -t devpts -o ptmxmode=666 pts /root/dev/pts
mount -t tmpfs shm /root/dev/shm
ln -s /proc/self/fd /root/dev/fd
mount -t securityfs security /root/sys/kernel/security
mount -t cgroup2 cgroup /root/sys/fs/cgroup
echo +cpu +memory >/root/sys/fs/cgroup/cgroup.subtree_control

cat >/root/run/finish <<'END'
/bin/sh /run/job/run
echo $? >/run/job/status
/run/busybox poweroff -f
END
if [ "$1" != systemd ]; then
    exec switch_root /root /bin/sh /run/finish
fi

# None of the host's units, mounts or signs of being a container.
rm -rf /root/etc/systemd/system/* /root/etc/fstab /root/.dockerenv /root/usr/sbin/policy-rc.d
rm -rf /root/lib/systemd/system/*.target.wants
cat >/root/etc/systemd/system/job.service <<'END'
[Unit]
Requires=systemd-journald.service
[Service]
ExecStart=/bin/sh /run/finish
StandardOutput=tty
END
exec switch_root /root /lib/systemd/systemd --unit=job.service --show-status=false
