# shellcheck shell=bash
# What the Debian package, the RPM and the tarball have in common. Each of their scripts sources this with its own
# arguments, PROGRAMS and OUTPUT, and then runs in the checkout with the empty folder $work.
# shellcheck disable=SC2034 # Those scripts use the variables.

programs=$(realpath "$1") output=$(realpath -m "$2")
cd "$(dirname "$0")/.." || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
summary=$(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
description='resizelet sets cgroup v2 limits for processes that it starts, and for systemd
units and Docker or Podman containers that it adopts. It recommends their sizes,
grows memory before the kernel would kill, and tests a lower limit first.'
executables=("$programs"/{resizelet,resizectl,resizelet-scheduler,resizelet-autoscaler})

# The programs may be for another machine, so these come from their files.
case $(LC_ALL=C readelf --file-header "$programs/resizelet") in
  *X86-64*) machine=x86_64 debian_machine=amd64 ;;
  *AArch64*) machine=aarch64 debian_machine=arm64 ;;
  *) echo "$0: $programs/resizelet is a program for neither x86-64 nor arm64" >&2 && exit 1 ;;
esac
glibc=$(readelf --version-info "${executables[@]}" | grep -oP 'GLIBC_\K[0-9.]+' | sort --version-sort | tail -n 1)

# add FOLDER FILE...
add() { install -D -m 644 -t "$1" "${@:2}"; }

# add_contents PREFIX ZSH_FOLDER: fills a folder that is laid out as /usr is.
add_contents() {
  local prefix=$1 doc=$1/share/doc/resizelet file
  install -D -t "$prefix/bin" "${executables[@]}"
  add "$prefix/lib/systemd/system" systemd/*.service
  add "$prefix/lib/systemd/system/resizelet-keeper.service.d" systemd/keep-running.conf
  add "$prefix/lib/systemd/user" systemd/user/*.service
  add "$prefix/share/man/man1" packaging/man/*.1
  gzip --best --no-name "$prefix"/share/man/man1/*
  install -D -m 644 packaging/completions/resizectl.bash "$prefix/share/bash-completion/completions/resizectl"
  add "$prefix/share/fish/vendor_completions.d" packaging/completions/resizectl.fish
  add "$prefix/share/zsh/$2" packaging/completions/_resizectl
  add "$doc" packaging/copyright LICENSE
  add "$doc/examples" examples/*
  find proto docs -name '*.proto' -o -name '*.md' | while read -r file; do
    install -D -m 644 "$file" "$doc/${file#docs/}"
  done
}
