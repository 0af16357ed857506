# shellcheck shell=bash
# docs/guides/login-server.md, with ten users who log in through PAM and logind.

declare -A sessions

log_in() {
  runuser --login "$(id -nu "$1")" --command 'exec sleep 99999' &>/dev/null &
  sessions[$1]=$!
}

log_out() {
  kill "${sessions[$1]}"
  wait "${sessions[$1]}" || true
}

slice_has_limits() { unit_has_limits "user-$1.slice" "$2"; }

check_login_server() {
  local uid uids=({1001..1010})
  install_package
  # A manager for each user is slow to start under emulation, and would keep the slice for 10 s after a logout.
  systemctl mask --quiet --runtime user@.service
  for uid in "${uids[@]}"; do useradd --create-home --uid "$uid" "user$uid"; done
  for uid in 0 1001; do
    log_in $uid
    wait_until systemctl is-active --quiet user-$uid.slice
  done

  follow 'Make the rule'
  expect_said 'unit:user-1001.slice is pod/users-user-1001'
  for uid in "${uids[@]:1}"; do log_in "$uid"; done
  for uid in "${uids[@]}"; do wait_until slice_has_limits "$uid" '1000 1024'; done
  follow 'See who is capped'
  expect "the pods" "$(pod_names)" "${uids[*]/#/users-user-}"
  slice_has_limits 0 'max max' || die "root is capped"

  follow 'Give one user more'
  for uid in "${uids[0]}" "${uids[@]:2}"; do log_out "$uid"; done
  wait_until has_pods users-user-1002
  # The rule and the size that it remembers are stored.
  systemctl restart resizelet
  log_in 1001
  wait_until slice_has_limits 1001 '1000 2048'

  follow 'Change the cap for all'
  for uid in 1001 1002; do wait_until slice_has_limits $uid '500 512'; done
  follow 'End the rule'
  for uid in 0 1001 1002; do
    slice_has_limits $uid 'max max' || die "user $uid is still capped"
    log_out $uid
  done
  expect "the pods" "$(pod_names)" ''
}
