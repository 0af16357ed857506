# shellcheck shell=bash
# Builds the programs and the package with Cargo.

enter_checkout() {
  cd "${here:?}/.." || exit
  command -v cargo >/dev/null || die "cargo is not on the PATH; install Rust 1.95 or later"
  need cc=gcc /usr/include/stdio.h=libc6-dev
  target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
}

# Runs `cargo build` with these arguments, and prints the path of each executable.
cargo_executables() {
  cargo build --locked --message-format=json-render-diagnostics "$@" | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Copies each executable that the input names into $programs.
collect_programs() {
  local path name
  mkdir -p "${programs:?}"
  while read -r path; do
    name=${path##*/}
    # Tests and benchmarks have a hash in their name.
    [[ $path != */deps/* ]] || name=${name%-*}
    install --strip -m 755 "$path" "$programs/$name"
  done
}

# build_programs CARGO_ARGUMENT...: builds the programs, `workload` and any further targets into $programs.
build_programs() {
  step "Building (a few minutes the first time)"
  cargo_executables --bins "$@" | collect_programs
  # The demo and the recipes need these.
  install -m 644 examples/{scheduler.py,redis.yaml} proto/resizelet/scheduler/v1/scheduler.proto "$programs"
}

# shellcheck disable=SC2034 # integration/run uses it.
LAST_RELEASE=b0dc42a

# build_released_programs COMMIT CARGO_ARGUMENT...: builds programs of that commit into $programs/released.
build_released_programs() {
  local source=$target_dir/released
  step "Building $1"
  rm -rf "$source" && mkdir "$source"
  git archive "$1" | tar -x --touch -C "$source"
  # With the same version, Cargo would later take this build for that of the present source.
  sed --in-place '/^name = "resizelet"$/{n;s/^version = "\(.*\)"/version = "\1-released"/}' "$source"/Cargo.{toml,lock}
  cargo_executables --manifest-path "$source/Cargo.toml" --target-dir "$target_dir" "${@:2}" |
    programs=$programs/released collect_programs
}

# Packs the programs in $programs.
build_package() {
  need readelf=binutils dpkg-deb=dpkg
  step "Building the package"
  expect_fdatasync "$programs/resizelet"
  packaging/build-deb "$programs" "$programs/resizelet.deb"
}

# src/bin/resizelet/sync.rs says why the daemon $1 must not take fsync from the C library.
expect_fdatasync() {
  expect "what $1 syncs with" "$(readelf --dyn-syms --wide "$1" | grep -oP 'UND \Kf(data)?sync\b')" fdatasync
}

# Both ways must work with nothing of the checkout at hand.
check_cargo_install() (
  enter_checkout
  local checkout=$PWD version daemon
  export CARGO_TARGET_DIR=$target_dir/install
  cargo package --package resizelet --quiet --locked --no-verify --allow-dirty
  cd "$(mktemp -d)" || exit
  trap 'rm -rf "$PWD"' EXIT
  tar -xf "$CARGO_TARGET_DIR"/package/resizelet-*.crate
  step "Installing from the packaged crate, and from the last commit by a git URL"
  cargo install --quiet --debug --locked --root crate --path resizelet-*/
  cargo install --quiet --debug --locked --root git --git "file://$checkout" resizelet
  for version in {crate,git}/bin/{resizelet,resizectl,resizelet-scheduler,resizelet-autoscaler}; do "$version" --version; done
  for daemon in {crate,git}/bin/resizelet; do expect_fdatasync "$daemon"; done
)
