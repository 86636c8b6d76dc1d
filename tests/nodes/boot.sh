# The first process of a machine: `boot.sh ROOT SHARED_FOLDER NAME SCRIPT`. See machine.py.
set -eu
root=$1 shared=$2 name=$3 script=$4

mount --rbind "$root" "$root"
cd "$root"
mount --bind "$shared" ".$shared"
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs cgroups sys/fs/cgroup
for hierarchy in $HIERARCHIES; do
    mkdir "sys/fs/cgroup/$hierarchy"
    mount -t cgroup -o "$hierarchy" cgroup "sys/fs/cgroup/$hierarchy"
done

mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s null dev/kmsg

# Of the kernel's settings, only the network's are this machine's own. The kubelet insists on some of the others,
# so it is shown files that hold the values it wants.
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"dev/.${setting##*/}"
    mount --bind "dev/.${setting##*/}" "proc/sys/${setting%=*}"
done
echo 1 >proc/sys/net/ipv4/ip_forward
busybox hostname "$name"

# A boot starts with an empty /run.
find run -mindepth 1 -maxdepth 1 ! -name towline -exec rm -rf {} +
pivot_root . tmp
umount --lazy /tmp
mount --make-rshared /
exec sh -c "$script"
