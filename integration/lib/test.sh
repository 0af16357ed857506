# shellcheck shell=bash
# `integration/run test`: which stages there are, and which of them run side by side.

# All of apt's work comes first, because two stages cannot use apt at once.
install_tools() {
  need_guest_tools
  need shellcheck=shellcheck openssl=openssl readelf=binutils
  need_checkers
  need_python_tools "${target_dir:?}/python"
  need_component fmt rustfmt
  need_component clippy clippy
  cargo fetch --locked --quiet --target host-tuple
}

build_release() {
  build_programs --release --package resizelet
  build_package
}

build_and_run_plain_tests() {
  stage clippy run_clippy
  stage test-build build_tests
  stage plain-tests run_plain_tests
}

# The power cut comes last, because it leaves a daemon running.
machine_tests() {
  stage machine in_guest test machine "bench --quick ${PARTS_WITHOUT_KUBERNETES[*]}" power-cut
}

# The other two guides mostly wait for real servers and logins, and are left to `integration/run guides`.
guide_tests() {
  stage guides in_guest test 'guides host-folder ci-host'
}

# These keep to a cgroup of their own, so they use this machine's kernel where they can.
cgroup_tests() {
  if host_is_usable; then
    stage kernel run_suite kernel
    stage demo run_demo
    stage demo-python run_demo python
    stage containers "${here:?}/run" --programs "$programs" containers
  else
    # In the guest, integration/run finds a usable host. So this tests the branch above as well.
    stage containers in_guest test demo 'demo python' containers
  fi
}

test_everything() {
  enter_checkout
  programs=$target_dir/programs
  # Incremental state costs time, and only a later build would gain from it.
  [[ -z ${CI:-} ]] || export CARGO_INCREMENTAL=0
  begin_stages
  stage tools install_tools
  stage lint lint
  together 'stage release-build build_release' build_and_run_plain_tests 'stage guest-image need_guest_image test'
  # An emulated guest uses at most one core, and often waits. So four of them keep two cores busy.
  together 'stage installed in_guest test installed' machine_tests cgroup_tests guide_tests
  step "All tests passed"
}
