# shellcheck shell=bash
# What a ceiling costs in reserved memory, in needless growth, and when nothing happens.

# A day is eight minutes here. The workload keeps 20Mi, and takes more for 5 s at four times of the day.
part_spikes() {
  step "A day of spikes"
  start_daemon --allocatable cpu=2,memory=2Gi
  resizectl run day --memory 64Mi --memory-ceiling 2Gi -- workload hold 20 >/dev/null
  local cgroup spike kills=0 sampler
  cgroup=$(cgroup_of day)
  # The request is always the limit here.
  while sleep 0.5; do echo $(($(<"$cgroup/memory.max") >> 20)); done >reserved &
  sampler=$!
  for spike in 200 600 300 450; do
    sleep 20
    inside "$cgroup" workload take touch "$spike" --keep-seconds 5 >/dev/null || kills=$((kills + 1))
    sleep 95
  done
  kill "$sampler"
  awk -v peak=$(($(<"$cgroup/memory.peak") >> 20)) -v kills=$kills '{ sum += $1 } END {
    printf "mean reserved %dMi, peak usage %dMi: %.0f%%, with %d kills\n", sum / NR, peak, 100 * sum / NR / peak, kills }' reserved
  remove_pod day own
  stop_daemon
}

part_stream() {
  step "1280Mi through the cache of a pod of 128Mi, for 30 s"
  start_daemon --allocatable cpu=2,memory=2Gi
  local command cgroup
  dd if=/dev/zero of=data bs=1M count=1280 oflag=direct status=none
  for command in 'stream-reads data' 'stream-writes data 1280'; do
    # shellcheck disable=SC2086 # The command has several words.
    resizectl run stream --memory 128Mi --memory-ceiling 2Gi -- workload $command >/dev/null
    sleep 30
    cgroup=$(cgroup_of stream)
    printf '%-14s %d times at the brake, %d growths, limit %s\n' "${command%% *}" \
      "$(sed -n 's/^high //p' "$cgroup/memory.events")" "$(growths_of stream)" "$(limit_of stream)"
    remove_pod stream own
  done
  rm data
  stop_daemon
}

switches_of() { cat "/proc/$1"/task/*/status | awk '/^voluntary_ctxt_switches/ { sum += $2 } END { print sum }'; }

# idle_pods FLAG...
idle_pods() {
  local number before pids
  start_daemon --allocatable cpu=2,memory=100Gi
  for number in {1..250}; do start_pod "idle-$number" own --memory 64Mi "$@"; done
  sleep 30
  before=$(switches_of "${daemon_pid:?}")
  sleep 30
  mapfile -t pids < <(pgrep -f '^(\S*/)?resizelet(-keeper)?( |$)')
  printf '%-22s %d wake-ups of the daemon in 30 s; %d processes with %s MiB\n' "${*:-no ceiling}" \
    $(($(switches_of "$daemon_pid") - before)) ${#pids[@]} \
    "$(for number in "${pids[@]}"; do cat "/proc/$number/smaps_rollup"; done | awk '/^Pss:/ { sum += $2 } END { printf "%.1f", sum / 1024 }')"
  resizectl delete pod idle-{1..250} --grace-period 0 >/dev/null
  stop_daemon
}

part_idle() {
  step "250 idle pods"
  idle_pods --memory-ceiling 1Gi
  idle_pods
}
