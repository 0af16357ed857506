# shellcheck shell=bash
# docs/guides/host-folder.md. A purge stands for the loss of the host.

# remove_manifest NAME FILE
remove_manifest() {
  awk -v RS='---\n' -v ORS='---\n' "!/\n  name: $1\n/" "$2" >/tmp/rest.yaml
  cp /tmp/rest.yaml "$2"
}

check_host_folder() {
  local folder=/etc/resizelet/manifests exported pid
  install_package
  systemctl start redis-server "${postgres:?}"
  resizectl adopt db --unit "$postgres" --cpu 1 --memory 512Mi --memory-ceiling 2Gi --labels host=db1
  resizectl adopt cache --unit redis-server --cap memory=256Mi --labels host=db1
  resizectl adopt users --unit 'user-*.slice' --exclude user-0.slice --cap cpu=1 --labels host=db1
  resizectl run old-job --cpu 100m --labels host=db1 -- sleep 99999

  follow 'Export what you have'
  expect "the status and uids in the export" "$(grep -E 'status:|uid:' host/all.yaml)" ''
  resizectl diff -f host || die "an export differs from the host"
  follow 'Review a change, and make it'
  expect_said '^-.*memory: 512Mi' '^\+.*memory: 768Mi'
  unit_has_limits "$postgres" '1000 768' || die "PostgreSQL lacks its new limits"
  remove_manifest old-job host/all.yaml
  resizectl run by-hand --cpu 100m -- sleep 99999
  follow 'Remove what is no longer in the folder'
  expect "the pods" "$(pod_names)" 'by-hand cache db'
  resizectl delete pod by-hand
  exported=$(resizectl export)

  purge_package
  systemctl stop redis-server "$postgres"
  install_package
  follow 'Rebuild the host'
  expect "the pods" "$(pod_names)" 'cache db'
  systemctl start redis-server "$postgres"
  wait_until unit_has_limits "$postgres" '1000 768'
  wait_until unit_has_limits redis-server 'max 256'
  expect "the export" "$(resizectl export)" "$exported"

  step "Breaking a file, and then removing a pod from the folder"
  pid=$(systemctl show --value -p MainPID redis-server)
  remove_manifest cache $folder/all.yaml
  echo 'kind: [Pod' >$folder/broken.yaml
  expect_failure 'failed' systemctl reload resizelet
  expect_failure 'broken.yaml.*line' resizectl doctor
  expect "the pods" "$(pod_names)" 'cache db'
  rm $folder/broken.yaml
  follow 'From then on'
  expect "the pods" "$(pod_names)" db
  unit_has_limits redis-server 'max max' || die "Redis lacks its original limits"
  expect "the pid of Redis" "$(systemctl show --value -p MainPID redis-server)" "$pid"
  rm -r $folder
}
