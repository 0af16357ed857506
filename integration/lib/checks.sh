# shellcheck shell=bash
# The lints and the tests that need no cgroups.

need_component() {
  cargo "$1" --version &>/dev/null && return
  step "Installing with rustup: $2"
  rustup component add "$2"
}

# Installs the Python tools into the folder $1, and generates the gRPC code that the examples import.
need_python_tools() {
  local tools=$1
  need_pip_tools "$tools" integration/python-tools.txt
  mkdir -p "$tools/generated"
  local generate=("$tools/bin/python" -m grpc_tools.protoc --{python,pyi,grpc_python}_out="$tools/generated")
  "${generate[@]}" -I proto/resizelet/scheduler/v1 scheduler.proto
  "${generate[@]}" -I proto proto/resizelet/v1/*.proto
}

lint_python() {
  local tools=$1
  "$tools/bin/ruff" format --check --quiet .
  "$tools/bin/ruff" check --quiet .
  # The generator gives the messages loose types, and the services none.
  PYTHONPATH=$tools/generated "$tools/bin/mypy" --strict --follow-untyped-imports \
    --untyped-calls-exclude={scheduler_pb2,scheduler_pb2_grpc,resizelet} --cache-dir="$tools/mypy" --no-error-summary examples/*.py
}

# Runs every lint that needs no build.
lint() {
  cargo fmt --all --check
  rustfmt --check --edition 2024 integration/fuzz/main.rs
  shellcheck --external-sources .ci/run integration/{run,demo,containers,guest-job,handover,installed,sandbox,power-cut,upgrade} \
    integration/{install-release,emulate-arm64} integration/{lib,peers,shrink,ceiling,guides}/*.sh integration/{peers,shrink,ceiling}/bench integration/{recipes,guides,kubernetes}/check \
    packaging/{build-*,contents.sh} packaging/scripts/*
  lint_python "${target_dir:?}/python"
  buf lint
  buf breaking --against proto/released.binpb
  promtool check rules examples/alerts.yaml
  actionlint .github/workflows/*.yml
}

run_clippy() {
  cargo clippy --locked --all-targets -- -D warnings
  cargo clippy --locked --all-targets --features kubernetes -- -D warnings
}

# Builds every test and benchmark with the dev profile. Those that run in a guest go into $programs.
build_tests() {
  cargo_executables --features kubernetes --bins --test '*' --bench '*' |
    grep -E '/(workload|(integration|peers)-[0-9a-f]+)$' | collect_programs
}

run_plain_tests() {
  PATH=$target_dir/python/bin:$PATH PYTHONPATH=$target_dir/python/generated \
    cargo test --locked --features kubernetes -- --include-ignored
  cargo test --locked --features kubernetes --bench core
}
