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

check_python() {
  local tools=${CARGO_TARGET_DIR:-target}/python
  if ! cmp --quiet integration/python-tools.txt "$tools/installed"; then
    python3 -c 'import ensurepip' 2>/dev/null || need /usr/share/doc/python3-venv=python3-venv
    step "Installing with pip, in $tools: ruff, mypy and the gRPC generator"
    python3 -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet --requirement integration/python-tools.txt
    cp integration/python-tools.txt "$tools/installed"
  fi
  mkdir -p "$tools/generated"
  "$tools/bin/python" -m grpc_tools.protoc -I proto/resizelet/scheduler/v1 --{python,pyi,grpc_python}_out="$tools/generated" scheduler.proto
  "$tools/bin/ruff" format --check --quiet .
  "$tools/bin/ruff" check --quiet .
  # The generator gives the messages loose types, and the service none.
  PYTHONPATH=$tools/generated "$tools/bin/mypy" --strict --follow-untyped-imports --untyped-calls-exclude=scheduler_pb2{,_grpc} \
    --cache-dir="$tools/mypy" --no-error-summary examples/scheduler.py
}

check_source() {
  enter_checkout
  need shellcheck=shellcheck openssl=openssl
  need_component fmt rustfmt
  need_component clippy clippy
  step "Checking format and lints"
  cargo fmt --check
  rustfmt --check --edition 2024 integration/fuzz/main.rs
  shellcheck --external-sources .ci/run integration/{run,demo,bench,handover,sandbox,power-cut} integration/{lib,shrink}/*.sh integration/shrink/bench
  check_python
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
    # Tests and benchmarks have a hash in their name.
    [[ $path != */deps/* ]] || name=${name%-*}
    install -m 755 "$path" "$programs/$name"
  done <<<"$built"
  install -m 644 examples/scheduler.py proto/resizelet/scheduler/v1/scheduler.proto "$programs"
}
