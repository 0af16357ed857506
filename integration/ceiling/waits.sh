# shellcheck shell=bash
# What the brake holds while no memory comes.

has_high_events() { ! grep -qx 'high 0' "$1/memory.events"; }

# No daemon takes part. This shows how far below a limit the brake must be.
part_overshoot() {
  step "Mebibytes past memory.high, at 0.1 s, 0.5 s and 2 s after it was reached"
  local cgroup=${RESIZELET_TEST_CGROUP:?}/bare high way pause row
  for high in 16 96 224 896 1792; do
    for way in touch threads huge huge-threads populate-huge tmpfs; do
      mkdir "$cgroup"
      echo "${high}M" >"$cgroup/memory.high"
      [[ $way != tmpfs ]] || mount -o remount,size=90% /dev/shm
      inside "$cgroup" workload take "$way" $((high + 400)) >/dev/null &
      until has_high_events "$cgroup"; do sleep 0.01; done
      row=
      for pause in 0.1 0.4 1.5; do
        sleep $pause
        printf -v row '%s %4d' "$row" $((($(<"$cgroup/memory.current") >> 20) - high))
      done
      printf '%5dMi %-14s%s\n' "$high" "$way" "$row"
      echo 1 >"$cgroup/cgroup.kill"
      wait $! || true
      wait_until rmdir "$cgroup" 2>/dev/null
    done
  done
}

# Starts a pod named filler that takes all the free memory.
fill_node() {
  local allocated
  allocated=$(resizectl get node -o 'jsonpath={.items[0].status.allocated.memory}')
  resizectl run filler --memory "$(($1 - ($(numfmt --from=auto "$allocated") >> 20)))Mi" -- sleep infinity >/dev/null
}

is_waiting() { [[ $(field "$1" '.status.memoryCeiling.limits[0].waitingSince') ]]; }

# wait_for_room KIND:BASE:WAY...: all leap at once to three times their base, on a node that is full for 20 s.
wait_for_room() {
  local kind base way number=0 leaps=() frozen=() cgroups=()
  for case; do
    IFS=: read -r kind base way <<<"$case"
    start_pod "waits-$((++number))" "$kind" --memory "${base}Mi" --memory-ceiling 1Gi
    cgroups[number]=$(cgroup_of "waits-$number")
  done
  fill_node 8192
  for number in "${!cgroups[@]}"; do
    IFS=: read -r kind base way <<<"${!number}"
    leap "${cgroups[number]}" "$way" $((3 * base)) >"result-$number" &
    leaps+=($!)
  done
  wait_until is_waiting "waits-$#"
  sleep 20
  for number in "${!cgroups[@]}"; do frozen[number]=$(<"${cgroups[number]}/cgroup.freeze"); done
  remove_pod filler own
  wait "${leaps[@]}"
  for number in "${!cgroups[@]}"; do
    printf '%-26s frozen: %s  milliseconds: %s\n' "${!number}" "${frozen[number]}" "$(<"result-$number")"
    remove_pod "waits-$number" "${!number%%:*}"
  done
}

part_no-room() {
  step "No room for 20 s, then room"
  start_daemon --allocatable cpu=2,memory=8Gi
  wait_for_room own:32:{touch,threads,processes,huge,huge-threads,populate,populate-huge,tmpfs,fallocate}
  wait_for_room own:128:{touch,threads,huge,huge-threads,populate-huge}
  use_docker systemd
  wait_for_room {unit,docker}:128:{threads,huge-threads}
  stop_daemon
}

# end_of LABEL KIND COMMAND...: a leap past the limit finds no room, and the command runs once it waits.
end_of() {
  local label=$1 kind=$2 began cgroup
  start_pod ending "$kind" --memory 64Mi --memory-ceiling 1Gi
  cgroup=$(cgroup_of ending)
  fill_node 2048
  leap "$cgroup" huge-threads 256 >result &
  wait_until is_waiting ending
  began=$(millis)
  "${@:3}"
  wait $!
  printf '%-24s %-7s %s after %d ms\n' "$label" "$kind" "$(<result)" $(($(millis) - began))
  if ! kill -CONT "${daemon_pid:?}" 2>/dev/null; then start_daemon --allocatable cpu=2,memory=2Gi; fi
  remove_pod ending "$kind"
  remove_pod filler own
}

kill_daemon() {
  kill -KILL "$daemon_pid"
  wait "$daemon_pid" 2>/dev/null || true
}

pause_daemon() { kill -STOP "$daemon_pid"; }

part_ends() {
  step "A leap that cannot be met"
  start_daemon --allocatable cpu=2,memory=2Gi
  use_docker systemd
  local kind began
  for kind in own unit docker; do
    start_pod ending $kind --memory 64Mi --memory-ceiling 192Mi
    began=$(millis)
    printf '%-24s %-7s %s after %d ms\n' 'at the ceiling' $kind "$(leap "$(cgroup_of ending)" touch 256)" $(($(millis) - began))
    remove_pod ending $kind
    end_of 'past the deadline' $kind true
    end_of 'the daemon is killed' $kind kill_daemon
    end_of 'the daemon is stuck' $kind pause_daemon
  done
  stop_daemon
}
