#!/bin/bash
# Builds the plugin against Slurm 24.11 and runs its tests there, in a Debian 13 that debootstrap installs once.
# Needs root and cgroup v1.
#   plugin-slurm-24.11.sh [PYTEST OPTION]...
#   REBATCH_CHROOT   where that Debian stays [/var/tmp/rebatch-trixie]
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
root=${REBATCH_CHROOT:-/var/tmp/rebatch-trixie}

die() { echo "plugin-slurm-24.11: $*" >&2; exit 1; }

# The mounts are private to the command, so removing $root later cannot reach the machine's own files.
enter() {
  for folder in proc sys dev; do mount --rbind /$folder "$root/$folder"; done
  mount --bind -o X-mount.mkdir,ro . "$root/source"
  mount --rbind "$root" "$root" # cluster.sh makes namespaces of its own, which need / to be a mount
  cd "$root"
  pivot_root . mnt
  umount --lazy /mnt
  exec env -i -C /source PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    REBATCH_BUILD=/build "$@"
}
inside() { root=$root unshare --mount --propagation private "$BASH" -euc "$(declare -f enter); enter \"\$@\"" - "$@"; }

[[ $EUID == 0 ]] || die "need root; use sudo"
if [[ ! -f $root/etc/debian_version || -d $root/debootstrap ]]; then
  command -v debootstrap >/dev/null || die "install debootstrap"
  debootstrap --variant=minbase trixie "$root"
fi
mapfile -t packages < <(cat tools/packages/plugin.txt)
packages+=(cmake g++ ninja-build pkgconf libfmt-dev libgmock-dev python3-pytest python3-pytest-timeout)
if ! inside dpkg --status "${packages[@]}" &>/dev/null; then
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d" # start no daemon
  inside apt-get update
  inside apt-get install --yes --no-install-recommends "${packages[@]}"
fi

inside slurmd -V
inside cmake -G Ninja -B /build -DREBATCH_LAUNCHER=OFF -DREBATCH_TRAINERS=OFF -DREBATCH_TESTS=ON
inside cmake --build /build
inside /build/tests/plugin_tests --gtest_brief=1
inside pytest -p no:cacheprovider --noconftest tests/spank_plugin \
  --ignore tests/spank_plugin/test_plugin_launcher.py "$@"
