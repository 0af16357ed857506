# shellcheck shell=bash
# Idle pods of each kind, and leaps inside their cgroups.

field() { resizectl get pod "$1" -o "jsonpath={$2}"; }

cgroup_of() { field "$1" '.status.containerStatuses[0].cgroupPath'; }

limit_of() { echo "$(($(<"$(cgroup_of "$1")/memory.max") >> 20))Mi"; }

growths_of() { field "$1" .status.memoryCeiling.growths; }

millis() { echo $((${EPOCHREALTIME/./} / 1000)); }

# Prints the median of the numbers on its input.
median() { sort -n | awk '{ value[NR] = $1 } END { print (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2 }'; }

# use_docker systemd|cgroupfs: starts Docker with that cgroup driver.
use_docker() {
  systemctl stop docker.socket docker 2>/dev/null
  mkdir -p /etc/docker
  echo "{\"exec-opts\": [\"native.cgroupdriver=$1\"]}" >/etc/docker/daemon.json
  systemctl start docker
  expect "Docker's cgroup driver" "$(docker info --format '{{.CgroupDriver}}')" "$1"
  tar -c -C /usr bin/busybox | docker import - busybox >/dev/null
}

# start_pod NAME own|unit|docker FLAG...: the flags are those of `resizectl run` and `adopt`.
start_pod() {
  local name=$1 kind=$2
  shift 2
  case $kind in
    own) resizectl run "$name" "$@" -- sleep infinity ;;
    unit)
      systemd-run --quiet --collect --unit "$name" -p OOMPolicy=continue sleep infinity
      resizectl adopt "$name" --unit "$name" "$@" 2>&1
      ;;
    docker)
      docker run --detach --name "$name" --network none --stop-signal KILL busybox /bin/busybox sleep 99999
      resizectl adopt "$name" --docker "$name" "$@" 2>&1
      ;;
  esac >/dev/null
}

# remove_pod NAME own|unit|docker
remove_pod() {
  case $2 in
    own) resizectl delete pod "$1" --grace-period 0 ;;
    unit) resizectl release "$1" && systemctl stop "$1" ;;
    docker) resizectl release "$1" && docker rm --force "$1" ;;
  esac >/dev/null
}

# inside CGROUP COMMAND...: runs the command in that cgroup, as the first that the kernel would kill.
inside() {
  # The outer shell keeps quiet about a kill.
  (
    (
      echo 1000 >/proc/self/oom_score_adj
      echo 0 >"$1/cgroup.procs"
      exec "${@:2}"
    )
    exit
  ) 2>/dev/null
}

# leap CGROUP WAY MEBIBYTES: prints the milliseconds that the leap took, or "killed".
leap() {
  local status=0
  inside "$1" workload take "$2" "$3" || status=$?
  ((status == 0 || status == 137)) || die "workload take $2 $3 has ended with $status"
  ((status == 0)) || echo killed
}
