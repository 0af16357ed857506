# shellcheck shell=bash
# Many leaps, with a ceiling and without, and the time of one.

WAYS=(touch threads processes huge huge-threads populate populate-huge tmpfs fallocate)

# Prints COUNT lines of a way, a base and a size in mebibytes. Sizes are spread evenly over the logarithm of 2 to 20
# times the base, up to 1Gi, so that two leaps at once fit the guest.
draw_leaps() {
  awk -v count="$1" -v ways="${WAYS[*]}" 'BEGIN { srand(count); kinds = split(ways, way); split("32 32 32 32 32 32 32 48 64 128", bases)
    for (i = 0; i < count; i++) { base = bases[1 + int(rand() * 10)]; most = base * 20 > 1024 ? 1024 / base : 20
      print way[1 + i % kinds], base, int(base * 2 * (most / 2) ^ rand()) } }'
}

# has_ended_by_kill KIND CGROUP RESULT: a kill always ends an own pod, but a unit or container can outlive it.
has_ended_by_kill() { [[ $3 == killed ]] && [[ $1 == own || -z $(cat "$2/cgroup.procs" 2>/dev/null) ]]; }

# leap_in LABEL KIND COUNT FLAG...: each leap starts from its base. The pod is made anew, under another name, if a kill
# has ended it or $one_leap_each is set.
leap_in() {
  local label=$1 kind=$2 count=$3 way base size cgroup result name=leaper-$2 made=0
  shift 3
  start_pod "$name" "$kind" --memory 32Mi "$@"
  cgroup=$(cgroup_of "$name")
  while read -r way base size; do
    # The autoscaler can supersede this resize.
    wait_until resizectl resize "$name" --memory "${base}Mi" --trial 0 --wait 2m >/dev/null </dev/null
    sleep "${rest:-0}"
    result=$(leap "$cgroup" "$way" "$size" </dev/null)
    printf '%s\t%s\t%s\n' "$label" "$way" "$result" >>leaps
    (($(wc -l <leaps) % 100)) || echo "$(grep -c killed leaps) kills after $(wc -l <leaps) leaps"
    if [[ ${one_leap_each:-} ]] || has_ended_by_kill "$kind" "$cgroup" "$result"; then
      remove_pod "$name" "$kind" </dev/null || true
      name=leaper-$kind-$((++made))
      start_pod "$name" "$kind" --memory 32Mi "$@" </dev/null
      cgroup=$(cgroup_of "$name")
    fi
  done < <(draw_leaps "$count")
  remove_pod "$name" "$kind"
}

# leap_everywhere FLAG...: the same 1,000 leaps each time, two at once.
leap_everywhere() {
  local own driver
  leap_in 'own pods' own 700 "$@" &
  own=$!
  leap_in units unit 200 "$@"
  for driver in systemd cgroupfs; do
    use_docker $driver
    leap_in "containers, $driver driver" docker 50 "$@"
  done
  wait "$own"
  awk -F '\t' '{ for (i = 0; i <= 2; i++) { key = i ? $i : "all"; leaps[key]++; kills[key] += $3 == "killed" } }
    END { for (key in leaps) printf "%-32s %5d leaps %5d kills\n", key, leaps[key], kills[key] }' leaps | sort
  rm leaps
}

part_leaps() {
  step "Leaps under a ceiling of 1536Mi"
  start_daemon --allocatable cpu=2,memory=3Gi
  leap_everywhere --memory-ceiling 1536Mi
  stop_daemon
}

part_leaps-fixed() {
  step "Leaps under a fixed limit"
  start_daemon --allocatable cpu=2,memory=3Gi
  leap_everywhere
  stop_daemon
}

# It samples four times a second, so each leap comes after a rest in which it sees the pod at its base. Each has a
# new pod, since the autoscaler would keep one that has leapt before far above its base.
part_leaps-autoscaler() {
  step "Leaps under $("$TMPDIR/bin/released/resizelet-autoscaler" --version)"
  start_daemon --allocatable cpu=2,memory=3Gi
  cat >policy <<'YAML'
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: all}
spec:
  selector: {}
  updatePolicy: {yieldFor: "0"}
  resourcePolicy: {containerPolicies: [{containerName: "*", controlledResources: [memory], maxAllowed: {memory: 1536Mi}}]}
YAML
  "$TMPDIR/bin/released/resizelet-autoscaler" --socket "$RESIZELET_SOCKET" --state-dir history --policy policy 2>autoscaler.log &
  local autoscaler=$!
  wait_until is_ready autoscaler "$autoscaler"
  rest=0.5 one_leap_each=yes leap_everywhere
  echo "It has asked for $(grep -c 'goes to requests' autoscaler.log) resizes."
  kill "$autoscaler"
  stop_daemon
}

# time_leaps KIND BASE SIZE WAY...: the median of three leaps each, in turns with a cgroup that has no limit.
time_leaps() {
  local kind=$1 base=$2 size=$3 way cgroup
  start_pod timed "$kind" --memory "${base}Mi" --memory-ceiling 2Gi
  cgroup=$(cgroup_of timed)
  for way in "${@:4}"; do
    rm -f free braked
    for _ in 1 2 3; do
      resizectl resize timed --memory "${base}Mi" --trial 0 --wait 2m >/dev/null
      leap "${RESIZELET_TEST_CGROUP:?}/free" "$way" "$size" >>free
      leap "$cgroup" "$way" "$size" >>braked
    done
    ! grep -q killed braked || die "a leap was killed"
    awk -v row="$kind ${base}Mi ${size}Mi $way $(median <free) $(median <braked)" \
      'BEGIN { split(row, cell); printf "%-7s %6s to %7s %-14s %8d %8d %6.2f\n", cell[1], cell[2], cell[3], cell[4], cell[5], cell[6], cell[6] / cell[5] }'
  done
  remove_pod timed "$kind"
}

part_time() {
  step "Milliseconds of a leap with no limit and under a ceiling, and their ratio"
  start_daemon --allocatable cpu=2,memory=3Gi
  mkdir "$RESIZELET_TEST_CGROUP/free"
  # The emulator is slower the first time that it touches a page.
  leap "$RESIZELET_TEST_CGROUP/free" threads 2200 >/dev/null
  time_leaps own 32 512 "${WAYS[@]}"
  time_leaps own 256 1024 "${WAYS[@]}"
  time_leaps unit 256 1024 touch threads
  use_docker systemd
  time_leaps docker 256 1024 touch threads
  stop_daemon
}
