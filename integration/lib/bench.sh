# shellcheck shell=bash
# The benchmark beside the peers. The scripts in integration/peers set each part up.

PARTS_WITHOUT_KUBERNETES=(api commands reclaim clients footprint history images scale lists idle autoscale)
# Kubernetes comes last, because it leaves the machine in its own state.
BENCH_PARTS=("${PARTS_WITHOUT_KUBERNETES[@]}" kubelet)
KUBERNETES_PROGRAMS=(kubelet kube-apiserver etcd)

has_kubernetes() {
  local program
  for program in "${KUBERNETES_PROGRAMS[@]}"; do type -P "$program" >/dev/null || return 1; done
}

# bench [--quick] [PART...]
bench() {
  local flags=() parts=() word
  for word; do
    if [[ $word == --quick ]]; then
      flags=(--quick)
    else
      [[ " ${BENCH_PARTS[*]} traces " == *" $word "* ]] || die "the benchmark has no part $word, only: ${BENCH_PARTS[*]}"
      parts+=("$word")
    fi
  done
  if ! has_kubernetes; then
    [[ " ${parts[*]} " != *" kubelet "* ]] || die "the part kubelet needs these on the PATH: ${KUBERNETES_PROGRAMS[*]}"
    ((${#parts[@]})) || step "Leaving out the kubelet, which needs these on the PATH: ${KUBERNETES_PROGRAMS[*]}"
    unset 'BENCH_PARTS[-1]'
  fi
  ((${#parts[@]})) || parts=("${BENCH_PARTS[@]}")
  if is_guest; then
    for word in "${parts[@]}"; do
      step "Measuring on Linux $(uname -r): $word"
      in_own_cgroup "${here:?}/peers/bench" "${flags[@]}" "$word"
    done
  else
    prepare release --bench peers
    bench_in_guest "${flags[*]} ${parts[*]}"
  fi
}

bench_in_guest() {
  local results guest_programs=()
  results=$(dirname "${programs:?}")/performance
  # shellcheck disable=SC2034 # pack_job reads it.
  [[ $1 != *kubelet* ]] || mapfile -t guest_programs < <(type -P "${KUBERNETES_PROGRAMS[@]}")
  guest_measures=yes guest_minutes=120 in_guest test "bench $1" | tee "$results.md"
  step "The tables are in $results.md"
  if grep -q 'Against resizelet' "$results.md"; then
    "$programs/peers" chart "$results.md" "$results.svg"
    echo "The chart is $results.svg"
  fi
}

# measure_ceiling PART...: Docker and the servers are in different images.
measure_ceiling() {
  local part with_docker=() with_servers=()
  (($#)) || set -- leaps leaps-fixed leaps-autoscaler time overshoot no-room ends spikes stream idle servers pgbench
  if is_guest; then
    in_own_cgroup "${here:?}/ceiling/bench" "$@"
    return
  fi
  if [[ -z $programs ]]; then
    prepare release
    [[ $* != *leaps-autoscaler* ]] || build_released_programs "$LAST_RELEASE" --release --bin resizelet-autoscaler
  fi
  for part; do
    if [[ $part == servers || $part == pgbench ]]; then with_servers+=("$part"); else with_docker+=("$part"); fi
  done
  ((${#with_docker[@]} == 0)) || guest_measures=allocation guest_minutes=180 in_guest test "ceiling ${with_docker[*]}"
  ((${#with_servers[@]} == 0)) || guest_measures=allocation in_guest servers "ceiling ${with_servers[*]}"
}
