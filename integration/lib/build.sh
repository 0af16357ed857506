# shellcheck shell=bash
# Everything that needs Cargo.

enter_checkout() {
  cd "${here:?}/.." || exit
  command -v cargo >/dev/null || die "cargo is not on the PATH; install Rust 1.95 or later"
  need cc=gcc /usr/include/stdio.h=libc6-dev
}

need_component() {
  cargo "$1" --version &>/dev/null && return
  step "Installing with rustup: $2"
  rustup component add "$2"
}

check_source() {
  enter_checkout
  need shellcheck=shellcheck
  need_component fmt rustfmt
  need_component clippy clippy
  step "Checking format and lints"
  cargo fmt --check
  rustfmt --check --edition 2024 integration/fuzz/main.rs
  shellcheck --external-sources .ci/run integration/{run,demo,bench,sandbox,power-cut} integration/{lib,shrink}/*.sh integration/shrink/bench
  cargo clippy --locked --all-targets -- -D warnings
  cargo clippy --locked --test integration -- -D warnings
  step "Running the unit, gRPC and command-line tests"
  cargo test --locked
}

# Builds the programs and the given Cargo targets, and gathers them in $programs. They are
# optimized, because emulation is slow enough already.
build_programs() {
  enter_checkout
  step "Building (a few minutes the first time)"
  local built path name
  built=$(cargo build --locked --release --bins "$@" --message-format=json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
  programs=$(realpath -m "${CARGO_TARGET_DIR:-target}/programs")
  mkdir -p "$programs"
  while read -r path; do
    name=${path##*/}
    install -m 755 "$path" "$programs/${name%-*}"
  done <<<"$built"
}
