# shellcheck shell=bash
# Builds the disk image of a QEMU guest: Debian with systemd, and a unit that runs one job at each boot.

GUEST_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/resizelet

# The kinds of image are demo, test, servers, kubernetes, debian-12 and qemu-user.
guest_suite() { if [[ $1 == debian-12 ]]; then echo bookworm; else echo trixie; fi; }

guest_packages() {
  # tiny-initramfs keeps the kernel's package from pulling in udev, which is slow to boot under emulation.
  local packages=linux-image-cloud-amd64,tiny-initramfs,kmod,mount,procps,openssl
  packages+=,systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,python3-grpcio,python3-grpc-tools
  case $1 in
    test) packages+=,docker.io,docker-cli,podman,busybox-static,postgresql,man-db,crun,e2fsprogs,curl,docker-compose,redis-server,uidmap,docker-registry ;;
    debian-12) packages+=,docker.io,busybox-static,e2fsprogs,curl,rpm ;;
    kubernetes) packages+=,containerd,runc,containernetworking-plugins,busybox-static,curl ;;
    qemu-user) packages+=,qemu-user-binfmt ;;
    servers) packages+=,redis-server,postgresql,default-jdk-headless ;;
  esac
  echo "$packages"
}

# This runs at the guest's boot. It unpacks the job from the second disk, runs it, reports and powers off.
# The job's output goes to the first virtio port, and its exit status to the second.
guest_job_runner() {
  cat <<'SCRIPT'
#!/bin/bash
modprobe --all virtio_pci virtio_blk virtio_console
until [[ -e /dev/vda ]] && compgen -G '/dev/vport*p2' >/dev/null; do sleep 0.1; done
mkdir -p /job && tar -xf /dev/vda -C /job
bash /job/main </dev/null 2>&1 | cat >/dev/vport*p1
echo "${PIPESTATUS[0]}" >/dev/vport*p2
poweroff --force --force
SCRIPT
}

guest_job_unit() {
  cat <<'UNIT'
[Unit]
After=systemd-logind.service dbus.service
[Service]
ExecStart=/usr/local/bin/run-job
Environment=HOME=/root
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
UNIT
}

# Sets up the root file system in the folder $1. Whatever no test needs is left out, since it would slow each boot.
configure_guest() {
  local root=$1 units=$1/etc/systemd/system generator name
  guest_job_runner | as_root install -m 755 /dev/stdin "$root/usr/local/bin/run-job"
  guest_job_unit | as_root install -m 644 /dev/stdin "$units/job.service"
  echo guest | as_root tee "$root/etc/hostname" "$root/etc/resizelet-guest" >/dev/null
  # A test starts the servers that it needs.
  as_root rm -rf "$units"/{multi-user,sockets,timers,getty}.target.wants
  as_root mkdir "$units/multi-user.target.wants"
  as_root ln -s ../job.service "$units/multi-user.target.wants/"
  for name in getty.target timers.target ldconfig.service modprobe@.service kmod-static-nodes.service \
    systemd-{binfmt,firstboot,journal-catalog-update,journal-flush,machine-id-commit,modules-load}.service \
    systemd-{pstore,random-seed,remount-fs,sysusers,tmpfiles-setup-dev,tmpfiles-setup-dev-early,update-done}.service \
    {dev-hugepages,dev-mqueue,sys-kernel-debug,sys-kernel-tracing,sys-kernel-config,sys-fs-fuse-connections}.mount; do
    as_root ln -s /dev/null "$units/$name"
  done
  # systemd runs every generator again at each daemon-reload.
  for generator in "$root"/usr/lib/systemd/system-generators/systemd-*; do as_root rm "$generator"; done
  # Otherwise each installation of the package would rebuild the index of manual pages.
  as_root rm -f "$root/var/lib/man-db/auto-update"
  # No container has a network of its own, so Docker need not set up a bridge and a firewall.
  echo 'DOCKER_OPTS="--bridge=none --iptables=false --ip6tables=false"' | as_root tee "$root/etc/default/docker" >/dev/null
}

# build_guest_image FOLDER SUITE PACKAGES: the folder appears only when the image is whole.
build_guest_image() (
  local image=$1 suite=$2 packages=$3
  step "Building a Debian guest in $image (once; about a minute)"
  mkdir -p "$GUEST_CACHE"
  work=$(mktemp -d "$GUEST_CACHE/build.XXXXXX")
  trap 'as_root rm -rf --one-file-system "$work"' EXIT
  trap 'exit 130' INT TERM HUP
  as_root mmdebstrap --variant=minbase --architectures=amd64 --include="$packages" --dpkgopt=force-unsafe-io \
    "$suite" "$work/root"
  configure_guest "$work/root"

  mkdir "$work/image"
  cp "$work"/root/boot/vmlinuz-* "$work/image/kernel"
  : >"$work/image/disk"
  as_root mkfs.ext4 -q -E lazy_itable_init=0 -d "$work/root" "$work/image/disk" 4G
  # Another run may have finished the same image meanwhile.
  mv --no-target-directory "$work/image" "$image" 2>/dev/null || [[ -d $image ]]
)

# Prints the folder of an image. It is named for a hash of its recipe, so a change of recipe builds a new one.
guest_image() {
  local hash
  hash=$({
    guest_suite "$1"
    guest_packages "$1"
    declare -f guest_job_runner guest_job_unit configure_guest build_guest_image
  } | sha256sum | cut -c-12)
  echo "$GUEST_CACHE/guest-$hash"
}

need_guest_tools() {
  [[ $(uname -m) == x86_64 ]] || die "the guest is x86-64 only, and this machine is $(uname -m)"
  need qemu-system-x86_64=qemu-system-x86 mmdebstrap=mmdebstrap mkfs.ext4=e2fsprogs \
    /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring
}

# need_guest_image KIND
need_guest_image() {
  local image
  need_guest_tools
  image=$(guest_image "$1")
  [[ -d $image ]] || build_guest_image "$image" "$(guest_suite "$1")" "$(guest_packages "$1")"
}
