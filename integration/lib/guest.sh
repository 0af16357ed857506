# shellcheck shell=bash
# Runs commands of integration/run in a QEMU guest, which has no network and whose disk is thrown away afterwards.

# Whether this is one of our guests, where a test may change anything.
is_guest() { [[ -e /etc/resizelet-guest ]]; }

# Packs the programs, any $guest_programs and these scripts, with a script that runs each argument as a command.
pack_job() {
  local program job=$guest_work/job
  mkdir "$job"
  cp -r "${here:?}" "$job/integration"
  cp -r "${programs:?}" "$job/programs"
  # shellcheck disable=SC2154 # Few callers set it.
  for program in "${guest_programs[@]}"; do install -D -t "$job/bin" "$program"; done
  printf '%s\n' "$@" >"$job/commands"
  ln -s integration/guest-job "$job/main"
  tar -cf "$guest_work/job.tar" --owner=0 --group=0 --mode=a+rX -C "$job" .
  rm -r "$job"
}

# /dev/kvm can open on a machine where a guest on it hangs, so the CPU must have the flag too.
has_kvm() { [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

# Sets $cpu_flags for QEMU and $kernel_flags for Linux. A benchmark sets $guest_measures, and gets a stock
# machine whose two CPUs really run at once. A test gets whatever costs least under emulation.
choose_guest_flags() {
  # The kernel has NVMe and ext4 built in, so it boots without an initramfs.
  kernel_flags='root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 mitigations=off'
  if has_kvm; then
    cpu_flags=(-accel kvm -cpu max)
  elif [[ ${guest_measures:-} ]]; then
    cpu_flags=(-accel 'tcg,thread=multi' -cpu max)
    # The second CPU comes up after the boot, which is when the kernel patches most of its code. See below.
    kernel_flags+=' maxcpus=1'
    if [[ $guest_measures == allocation ]]; then
      # Clearing pages is what emulation slows most, and a slow leap is easier to hold.
      cpu_flags=(-accel 'tcg,thread=multi' -cpu Nehalem)
      kernel_flags+=' init_on_alloc=0'
    fi
  else
    # Linux patches its own code behind a passing breakpoint (int3). With a thread for each CPU, QEMU 7.2 can
    # translate that code while the other CPU writes it, keep the breakpoint, and make the kernel panic. One thread
    # for both CPUs rules that out. Nehalem lacks the features that are slow to emulate, such as AVX and byte-wise copies.
    cpu_flags=(-accel 'tcg,thread=single' -cpu Nehalem)
    # With fixed addresses, QEMU can reuse the code that it has translated for an earlier process.
    kernel_flags+=' norandmaps nokaslr'
    # No test depends on hardening, auditing or self-tests.
    kernel_flags+=' init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off lsm=capability audit=0 cryptomgr.notests'
    # A busy host must not be taken for a broken clock or a stuck CPU.
    kernel_flags+=' tsc=reliable nowatchdog'
  fi
}

# Boots the guest, and prints the job's output until the guest powers off or resets.
boot_guest() {
  local cpu_flags kernel_flags
  choose_guest_flags
  : >output
  timeout "${guest_minutes:-40}m" qemu-system-x86_64 "${cpu_flags[@]}" -smp 2 -m 3G \
    -nodefaults -display none -no-reboot -serial file:console -kernel kernel -append "$kernel_flags" \
    -drive file=disk,format=raw,if=none,id=root,cache=unsafe -device nvme,drive=root,serial=root \
    -drive file=job.tar,format=raw,if=none,id=job,readonly=on -device virtio-blk,drive=job \
    -device virtio-serial \
    -chardev file,id=output,path=output -device virtserialport,chardev=output,nr=1 \
    -chardev file,id=status,path=status -device virtserialport,chardev=status,nr=2 </dev/null &
  guest_pid=$!
  tail --follow --lines=+1 --sleep-interval=0.2 --pid="$guest_pid" output &
  wait
  guest_pid=
}

clean_up_guest() {
  if [[ ${guest_pid:-} ]]; then
    kill "$guest_pid" 2>/dev/null || true
    wait "$guest_pid" || true
  fi
  rm -rf "$guest_work"
}

# in_guest KIND_OF_IMAGE COMMAND...
#
# Runs each COMMAND of integration/run in one guest, which is ended after $guest_minutes. A command may reset the
# guest, and then runs again on the same disk. See integration/guest-job.
in_guest() (
  local image
  ! is_guest || die "the guest has no usable cgroup v2"
  need_guest_image "$1"
  image=$(guest_image "$1")
  shift

  guest_work=$(mktemp -d "$GUEST_CACHE/run.XXXXXX")
  trap clean_up_guest EXIT
  trap 'exit 130' INT TERM HUP
  pack_job "$@"
  cd "$guest_work" || exit
  ln -s "$image/kernel" .
  cp --sparse=always "$image/disk" .

  step "Booting a QEMU guest"
  boot_guest
  while [[ ! -s status ]] && grep -q '^==> Resetting the guest' output && ! grep -q 'Kernel panic' console; do
    boot_guest
  done
  if [[ ! -s status ]]; then
    tail -n 30 console >&2
    die "the guest ended before its job did; its console is above"
  fi
  return "$(<status)"
)
