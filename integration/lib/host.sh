# shellcheck shell=bash
# Running on this machine's own kernel.

# It needs a writable cgroup v2 with both controllers, and memory.reclaim.
host_is_usable() {
  local top=/sys/fs/cgroup
  [[ $(stat -f -c %T $top 2>/dev/null) == cgroup2fs ]] &&
    grep -qw cpu $top/cgroup.controllers && grep -qw memory $top/cgroup.controllers &&
    grep -q "^[^ ]* $top cgroup2 rw" /proc/mounts &&
    [[ -e $top/memory.reclaim ]]
}

has_docker() { command -v docker >/dev/null && as_root docker info &>/dev/null; }

# Runs a command as root in a new cgroup, which is emptied and removed afterwards.
in_own_cgroup() {
  local sandbox=("${here:?}/sandbox" "${programs:?}" "$@")
  is_guest || step "Using this machine's cgroup v2, as root, inside a new cgroup"
  if [[ -d /run/systemd/system ]]; then
    as_root systemd-run --quiet --collect --scope --property=Delegate=yes "${sandbox[@]}"
  else
    as_root "${sandbox[@]}"
  fi
}
