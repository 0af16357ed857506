# shellcheck shell=bash
# A daemon of our own, for scripts that run inside integration/sandbox.

# Starts it with the given flags, and points resizectl at it. The sandbox ends it.
start_daemon() {
  export RESIZELET_SOCKET=$TMPDIR/resizelet.sock
  resizelet --config "${daemon_config:-/dev/null}" --socket "$RESIZELET_SOCKET" --state-dir "$TMPDIR/state" \
    --cgroup-root "${RESIZELET_TEST_CGROUP:?start this through integration/run}/pods" "$@" 2>"$TMPDIR/daemon.log" &
  daemon_pid=$!
  wait_until daemon_is_ready
}

daemon_is_ready() {
  kill -0 "$daemon_pid" 2>/dev/null || die "the daemon has stopped: $(<"$TMPDIR/daemon.log")"
  grep -q ' ready ' "$TMPDIR/daemon.log"
}

stop_daemon() {
  kill "$daemon_pid"
  wait "$daemon_pid"
}
