# shellcheck shell=bash
# Messages, root and packages.

PATH=$PATH:/usr/sbin:/sbin

step() { printf '\n==> %s\n' "$*"; }

# A test calls this before it resets or reboots its guest. Any other reset counts as a crash.
announce_reset() { step "Resetting the guest: $*"; }

die() {
  printf 'integration/run: %s\n' "$*" >&2
  exit 1
}

# expect WHAT FOUND WANTED
expect() { [[ $2 == "$3" ]] || die "$1 is '$2' and not '$3'"; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and there is no sudo: $*"
    sudo "$@"
  fi
}

# Each argument is PROGRAM_OR_FILE=PACKAGE. Installs the packages of those that are missing.
need() {
  local pair missing=()
  for pair; do
    [[ ${pair%=*} == /* && -e ${pair%=*} ]] || command -v "${pair%=*}" >/dev/null || missing+=("${pair#*=}")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "please install the equivalents of Debian's ${missing[*]}"
  step "Installing with apt: ${missing[*]}"
  # One broken package source must not stop us; a package that is really missing fails below.
  as_root apt-get update -qq || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"
}

# Repeats a command until it succeeds, for up to $timeout_seconds seconds.
wait_until() {
  local deadline=$((SECONDS + ${timeout_seconds:-120}))
  until "$@"; do
    ((SECONDS < deadline)) || die "gave up waiting for: $*"
    sleep 0.1
  done
}
