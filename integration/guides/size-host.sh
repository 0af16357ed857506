# shellcheck shell=bash
# docs/guides/size-host.md, with PostgreSQL, Redis, a Compose project, and Podman with its socket switched off.

compose() { docker compose --progress quiet --project-directory /root/shop "$@"; }

# `web` is throttled, and `worker` is killed once it is told to allocate.
start_small_server() {
  systemctl start docker redis-server "${postgres:?}"
  tar -c -C /usr bin/busybox | docker import - busybox >/dev/null
  mkdir -p shop /run/proxy/bin
  cat >shop/compose.yaml <<'YAML'
services:
  web:
    {image: busybox, network_mode: host, stop_signal: KILL, cpus: 0.05, mem_limit: 1g, command: [/bin/busybox, md5sum, /dev/zero]}
  worker:
    {image: busybox, network_mode: host, stop_signal: KILL, mem_limit: 24m, command: [/bin/busybox, sleep, "99999"]}
YAML
  compose up --detach
  cp /bin/busybox /run/proxy/bin
  podman run --detach --name proxy --network host --stop-signal KILL --memory 512m --rootfs /run/proxy /bin/busybox sleep 99999 >/dev/null
  redis-cli setrange large $((80 << 20)) x >/dev/null
}

server_pids() {
  echo "$(systemctl show --value -p MainPID redis-server "$postgres" | xargs) $(podman inspect -f '{{.State.Pid}}' proxy)"
}

has_enough_history() {
  sleep 10
  [[ $(resizectl recommend) != *'too little history'* ]]
}

has_limits_of_pod() {
  local limits
  limits=$(limits_in "$(field "$1" '.status.containerStatuses[0].cgroupPath')" 2>/dev/null) && [[ $limits == "$2" ]]
}

check_size_host() {
  local pids worker redis database=${postgres%.service}
  database=${database/@/-}
  start_small_server
  pids=$(server_pids)
  install_package
  # A test cannot wait for a day of history.
  # shellcheck disable=SC2317 # The guide's commands call it.
  resizectl() { if [[ $1 == recommend ]]; then command resizectl "$@" --min-history 1m; else command resizectl "$@"; fi; }
  # Only a kill after the first sample is part of the history.
  resizectl recommend >/dev/null
  ! docker exec shop-worker-1 /bin/busybox dd if=/dev/zero of=/dev/null bs=64M count=1 || die "the worker was not killed"

  follow 'See what runs'
  expect_said "^unit:$postgres " '^unit:redis-server.service ' '^podman:proxy .*/512Mi ' '^docker:shop-worker-1 .*/24Mi +\S+ +1 ' '^shop .* 0 of 2'
  expect_failure 'did you mean .*redis-server' resizectl adopt cache --unit reddis-server
  expect_failure "did you mean unit:$postgres" resizectl adopt db --unit postgresql

  timeout_seconds=400 wait_until has_enough_history
  follow 'Look at the past'
  follow 'Ask for the sizes'
  expect_said '^These were killed: docker:shop-worker-1' '^These were throttled: docker:shop-web-1'
  follow 'Apply them'
  # This script runs in job.service.
  expect "the pods" "$(pod_names)" "job $database proxy redis-server shop-web-1 shop-worker-1"
  expect "the pids" "$(server_pids)" "$pids"
  expect "the state of Podman's socket" "$(systemctl is-active podman.socket)" inactive
  expect "Podman's record" "$(podman inspect -f '{{.HostConfig.Memory}}' proxy)" $((32 << 20))
  expect "web's CPU limit" "$(docker inspect -f '{{.HostConfig.NanoCpus}}' shop-web-1)" 1000000000
  worker=$(limits_in "$(field shop-worker-1 '.status.containerStatuses[0].cgroupPath')")
  ((${worker#* } >= 36)) || die "the worker that was killed has the limits $worker"
  redis=$(limits_in "$(cgroup_of_unit redis-server)")
  ((${redis#* } > 80 && ${redis#* } < 200)) || die "Redis, which holds 80Mi, has the limits $redis"

  step "Outgrowing the recommended size, and making the Compose project anew"
  redis-cli setrange larger $((300 << 20)) x >/dev/null
  expect "the pids" "$(server_pids)" "$pids"
  compose down
  compose up --detach --scale worker=2
  wait_until has_limits_of_pod shop-worker-1 "$worker"
  wait_until has_limits_of_pod shop-worker-2 'max 24'
  compose down
  wait_until has_pods "job $database proxy redis-server"

  unset -f resizectl
  podman rm --force proxy >/dev/null
  redis-cli flushall >/dev/null
  systemctl stop docker.socket docker redis-server "$postgres"
}
