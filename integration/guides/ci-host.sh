# shellcheck shell=bash
# docs/guides/ci-host.md, with two users who each queue 100 jobs.

# Each job notes its start and its end, and holds its room until the test has looked at the queue.
write_job_script() {
  cat >"/home/$1/build" <<'SH'
#!/bin/sh
echo start >>marks
flock --shared /tmp/gate true
echo "job $1 of user $(id -u)"
echo end >>marks
SH
  chmod +x "/home/$1/build"
}

count_of_pods() { resizectl get pods -A --no-headers | grep -c -- "$1" || true; }
has_count_of_pods() { sleep 2 && (($(count_of_pods "$1") == $2)); }
most_at_once() { awk '{ now += $1 == "start" ? 1 : -1 } now > most { most = now } END { print most }' "$1"; }

check_ci_host() {
  local user gate job queues=()
  install_package
  for user in alice bob; do
    useradd --create-home $user
    write_job_script $user
  done
  cp -r /usr/share/doc/resizelet/examples .
  echo 'metricsListen: 127.0.0.1:9464' >>/etc/resizelet/config.yaml
  systemctl restart resizelet
  follow 'Let a group run jobs'
  follow 'Bound what each may use'
  as_user=alice follow 'Run one job'
  expect_said '^alice$' 'used .* of memory at its peak'

  exec {gate}>/tmp/gate
  flock $gate
  for user in alice bob; do
    # The guide's command ends only with the last job.
    (said_file=/tmp/said-$user as_user=$user follow 'Queue many') >/dev/null {gate}>&- &
    queues+=($!)
  done
  timeout_seconds=900 wait_until has_count_of_pods Waiting 196
  follow 'See what waits' >/dev/null
  expect_said 'Running' 'Waiting:Quota' 'WAITING' 'Quota: .*requests.cpu'
  expect "the metric" "$(curl --silent --fail 127.0.0.1:9464/metrics | grep '^resizelet_waiting_pods.*Quota' | cut -d' ' -f2)" 196

  step "Reaching for the other's jobs"
  job=$(resizectl -n alice get pods -o name --field-selector status.phase=Running | sed -n 1p)
  expect_failure 'is not a pod of user' runuser -u bob -- resizectl -n alice delete "$job"
  expect_failure 'may run pods only in' runuser -u bob -- resizectl -n alice run -- true
  expect_failure 'pods is limited to 0' runuser -u bob -- resizectl run -- true

  exec {gate}>&-
  for job in "${queues[@]}"; do wait "$job" || die "a queue has failed: $(cat /tmp/said-*)"; done
  for user in alice bob; do
    expect "the output of $user's jobs" "$(grep '^job' /tmp/said-$user | sort -k2n)" "$(seq -f "job %g of user $(id -u $user)" 100)"
    expect "the most jobs of $user at once" "$(most_at_once /home/$user/marks)" 2
  done
  expect "the pods that are left" "$(count_of_pods .)" 0
}
