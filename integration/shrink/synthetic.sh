# shellcheck shell=bash
# Workloads of our own, from integration/workload.rs.

start() {
  local pod=$1
  shift
  resizectl run "$pod" --requests memory=8Mi --limits memory=512Mi -- "$@" >/dev/null
}

# Each swings to between 34Mi and 63Mi, in a period of 0.4 to 1.9 s, and is lowered to 32Mi at a
# random moment. The wait afterwards is long enough for a held decrease to have a second trial.
swing_one() {
  local pod=swing-$1 way=$2 period
  RANDOM=$1
  period=$((400 + RANDOM % 1500))
  start "$pod" workload swing $((34 + RANDOM % 30)) "$period" $((RANDOM % (period / 3)))
  sleep_millis $((500 + RANDOM % 2500))
  lower swinging "$pod" 32 "$way" 7
  remove "$pod"
}

part_swinging() {
  local way lane lanes number
  step "Usage that swings past the new limit"
  for way in trial plain; do
    lanes=()
    for lane in {1..5}; do
      for ((number = lane; number <= 100; number += 5)); do swing_one "$number" "$way"; done &
      lanes+=($!)
    done
    for lane in "${lanes[@]}"; do wait "$lane"; done
  done
  report
}

# A file of 160Mi that nobody has in cache.
cold_file() {
  [[ -e data ]] || dd if=/dev/zero of=data bs=1M count=160 oflag=direct status=none
  dd if=data iflag=nocache count=0 status=none
}

has_cached() { (($(<"$1/memory.current") >= $2 << 20)); }

# with_cache GROUP WAY MEBIBYTES COMMAND...: lowers to 64Mi once the command has cached that much.
with_cache() {
  local group=$1 way=$2 cached=$3
  shift 3
  cold_file
  start cache "$@"
  wait_until has_cached "$(cgroup_of cache)" "$cached"
  lower "$group" cache 64 "$way" 2
  remove cache
  rm -f written
}

part_cache() {
  local way
  step "Only cache in the way: 150Mi or more of it, lowered to 64Mi"
  for way in trial plain; do
    for _ in {1..5}; do
      with_cache 'clean cache' "$way" 160 sh -c 'cat data data >/dev/null; exec sleep infinity'
      with_cache 'dirty cache' "$way" 160 sh -c 'dd if=/dev/zero of=written bs=1M count=160; exec sleep infinity'
      with_cache 'streaming reads' "$way" 150 workload stream-reads data
      with_cache 'streaming writes' "$way" 150 workload stream-writes written 160
    done
  done
  report
}

part_others() {
  local way
  step "Idle, climbing and thrashing workloads, lowered to 64Mi"
  for way in trial plain; do
    for _ in {1..3}; do
      start other workload hold 16 && sleep 2.5 && lower 'idle at 16Mi' other 64 "$way" 0 && remove other
      start other workload hold 48 && sleep 2.5 && lower 'idle at 48Mi' other 64 "$way" 0 && remove other
      start other workload climb 200 && lower 'climbing by 5Mi a second' other 64 "$way" 15 && remove other
      with_cache 'random reads of a mapped 160Mi file' "$way" 100 sh -c 'cat data >/dev/null; exec workload random-reads --mapped data'
      with_cache 'random read calls on a 160Mi file' "$way" 100 sh -c 'cat data >/dev/null; exec workload random-reads data'
    done
  done
  report
}
