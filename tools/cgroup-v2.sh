#!/bin/bash
# Boots Debian's kernel under qemu, with cgroup v2 and this machine's files read-only, and has a job recover
# there from a real OOM kill. Needs root, to install qemu. Takes some minutes: the processor is emulated.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${REBATCH_BUILD:-$PWD/build}

# Slurm's layout: limits and counts are at `user`, and tasks are in leaves below it that have neither.
train_in() {
  local scope=/sys/fs/cgroup/$1 level
  mkdir -p "$scope/step_0/user/task_0"
  for level in /sys/fs/cgroup "$scope" "$scope/step_0"; do echo +memory >"$level/cgroup.subtree_control"; done
  echo 200M >"$scope/step_0/user/memory.max"
  (
    echo "$BASHPID" >"$scope/step_0/user/task_0/cgroup.procs"
    exec "$build/bin/rebatch" run /run/job.toml --set "run.dir=$1" --set "memory.guard=$2"
  )
  "$build/bin/rebatch" status "/run/$1" --json | tee "/run/$1.json"
  sed -n 's/^oom_kill //p' "$scope/step_0/user/memory.events" >"/run/$1.kills"
}

guest() {
  export PATH=/usr/sbin:/usr/bin HOME=/run OMP_NUM_THREADS=1 TORCH_CPP_LOG_LEVEL=ERROR
  mount -t proc proc /proc && mount -t sysfs sys /sys && mount -t cgroup2 cgroup /sys/fs/cgroup
  mount -t devtmpfs dev /dev && mount -t tmpfs run /run && ip link set lo up
  uname -sr
  local speech=/usr/share/pocketsphinx/test/data
  "$build/bin/rebatch-train" mix --clean $speech/librivox --noise $speech/cards --out /run/data --clips 48 --seconds 4
  cat >/run/job.toml <<'TOML'
run = { dir = "run", snapshot_interval = 0 }
batch.global = 48
train = { model = "demucs", max_steps = 1, precision = "fp32" }
data = { train = "data", stride = 4.0 }
model = { hidden = 8, max_hidden = 8, depth = 4, kernel_size = 4, stride = 4, resample = 1 }
TOML
  train_in killed false
  grep -q '"cause":"host-oom".*the kernel killed' /run/killed.json
  (($(</run/killed.kills) > 0))
  train_in guarded true
  grep -q '"resizes":[1-9]' /run/guarded.json
  (($(</run/guarded.kills) == 0))
  echo "cgroup v2: passed"
}

if [[ ${1:-} == guest ]]; then
  trap 'echo o >/proc/sysrq-trigger; sleep 60 2>/dev/null' EXIT
  guest
  exit
fi

DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends qemu-system-x86 busybox-static cpio kmod
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
(cd "$work" && apt-get download -qq "linux-image-$kernel" && dpkg -x ./*.deb kernel)
depmod --basedir "$work/kernel" "$kernel"

mkdir -p "$work/initrd/"{bin,host}
cp /bin/busybox "$work/initrd/bin"
{
  echo '#!/bin/busybox sh'
  modprobe --dirname "$work/kernel" --set-version "$kernel" --show-depends --all virtio_pci 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$module" "$work/initrd"
    echo "busybox insmod /$(basename "$module")"
  done
  echo 'busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host'
  echo "REBATCH_BUILD=${build@Q} exec busybox chroot /host ${PWD@Q}/tools/cgroup-v2.sh guest"
} >"$work/initrd/init"
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | cpio --quiet --create --format=newc >../initrd.cpio)

timeout 1200 qemu-system-x86_64 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -m 2G -nographic -no-reboot -nic none \
  -kernel "$work/kernel/boot/vmlinuz-$kernel" -initrd "$work/initrd.cpio" -append 'console=ttyS0 loglevel=2 panic=-1' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$work/console"
grep -q 'cgroup v2: passed' "$work/console"
