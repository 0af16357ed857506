# shellcheck shell=bash
# A daemon and a scheduler of our own, for scripts that run inside integration/sandbox.

# Starts it with the given flags, and points resizectl at it. The sandbox ends it.
start_daemon() {
  export RESIZELET_SOCKET=$TMPDIR/resizelet.sock
  rm -f "$TMPDIR/daemon.log"
  resizelet --config "${daemon_config:-/dev/null}" --socket "$RESIZELET_SOCKET" --state-dir "$TMPDIR/state" \
    --cgroup-root "${RESIZELET_TEST_CGROUP:?start this through integration/run}/pods" "$@" 2>"$TMPDIR/daemon.log" &
  daemon_pid=$!
  wait_until is_ready daemon "$daemon_pid"
}

# is_ready daemon|scheduler PID
is_ready() {
  kill -0 "$2" 2>/dev/null || die "the $1 has stopped: $(<"$TMPDIR/$1.log")"
  grep -qs ' ready ' "$TMPDIR/$1.log"
}

stop_daemon() {
  kill "$daemon_pid"
  wait "$daemon_pid"
}

# start_scheduler ours|python: the second is the example. Its address is left in $scheduler.
start_scheduler() {
  scheduler=unix://$TMPDIR/scheduler.sock
  if [[ $1 == python ]]; then
    /usr/bin/python3 -m grpc_tools.protoc -I "$TMPDIR/bin" --python_out="$TMPDIR" --grpc_python_out="$TMPDIR" scheduler.proto
    PYTHONPATH=$TMPDIR /usr/bin/python3 "$TMPDIR/bin/scheduler.py" "$scheduler" 2>"$TMPDIR/scheduler.log" &
  else
    resizelet-scheduler --listen "$scheduler" 2>"$TMPDIR/scheduler.log" &
  fi
  scheduler_pid=$!
  wait_until is_ready scheduler "$scheduler_pid"
}

stop_scheduler() {
  kill "$scheduler_pid"
  wait "$scheduler_pid" || (($? == 143))
}
