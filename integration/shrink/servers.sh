# shellcheck shell=bash
# Debian's Redis, JVM and PostgreSQL under load. Each start_NAME runs the pod NAME, and leaves the
# process that loads it in $load.

serve() {
  local pod=$1
  shift
  resizectl run "$pod" --requests memory=8Mi --limits memory=1Gi "$@" >/dev/null
}

has_logged() { resizectl logs "$1" 2>&1 | grep "$2" >/dev/null; }

start_redis() {
  serve "${1:-redis}" -- redis-server --port 0 --unixsocket "$PWD/redis.sock" --enable-debug-command yes --save "${2:-}"
  wait_until has_logged "${1:-redis}" 'Ready to accept'
  redis-cli -s redis.sock debug populate 50000 key 1000 >/dev/null
  redis-benchmark -s redis.sock -l -q -c 4 -P 8 -r 5000 -d 1000 -t set,get -n 5000 &>/dev/null &
  load=$!
}

# A snapshot forks, and each page that changes meanwhile is there twice.
start_redis-saving() {
  rm -f dump.rdb
  start_redis redis-saving '1 1'
}

start_jvm() {
  [[ -e Churn.class ]] || javac -d . "${shrink:?}/Churn.java"
  serve jvm -- java -Xmx96m Churn
  wait_until has_logged jvm warm
  load=
}

start_postgres() {
  local bin=(/usr/lib/postgresql/*/bin) fresh=
  if [[ ! -d postgres ]]; then
    fresh=yes
    install -d -o postgres postgres
    runuser -u postgres -- "${bin[0]}/initdb" --no-sync --auth trust postgres/data >/dev/null
  fi
  serve postgres --user postgres -- "${bin[0]}/postgres" -D postgres/data -h '' -k "$PWD/postgres" -c shared_buffers=48MB
  wait_until has_logged postgres 'ready to accept'
  local pgbench=("${bin[0]}/pgbench" -h "$PWD/postgres" -U postgres)
  [[ ! $fresh ]] || "${pgbench[@]}" --initialize --init-steps dtGp --scale 4 --quiet postgres &>/dev/null
  "${bin[0]}/psql" -h "$PWD/postgres" -U postgres -qc "create extension if not exists pg_prewarm;
    select pg_prewarm('pgbench_accounts')" &>/dev/null
  "${pgbench[@]}" --no-vacuum --client 3 --time 3600 postgres &>/dev/null &
  load=$!
}

# Lowers a server to each of some percentages of its pinned memory, and raises it again in between.
# One that is killed is not started again.
squeeze() {
  local server=$1 cgroup attempt percent
  shift
  "start_$server"
  cgroup=$(cgroup_of "$server")
  sleep 10
  for attempt; do
    percent=${attempt%:*}
    lower "$server at $percent% of pinned" "$server" $(($(pinned "$cgroup") * percent / 100)) "${attempt#*:}" 8
    [[ -d $cgroup ]] || break
    resizectl resize "$server" --limits memory=1Gi >/dev/null
    sleep 2
  done
  [[ -z $load ]] || kill "$load" 2>/dev/null || true
  remove "$server"
}

part_servers() {
  local server
  step "Servers under load"
  for server in redis redis-saving jvm postgres; do
    squeeze "$server" {150,125,115,108,103}:trial {108,103,100}:bare
  done
  report
}

part_swap() {
  local server number
  step "With 1Gi of swap that containers may use"
  stop_daemon
  fallocate --length 1G swap && chmod 600 swap && mkswap --quiet swap && swapon swap
  echo 'memorySwap: {swapBehavior: UnlimitedSwap}' >config
  daemon_config=config start_daemon --allocatable cpu=100,memory=100Gi
  for number in {1..5}; do swing_one "$number" trial; done
  with_cache 'clean cache' trial 160 sh -c 'cat data data >/dev/null; exec sleep infinity'
  with_cache 'streaming writes' trial 150 workload stream-writes written 160
  start other workload hold 100
  wait_until uses_at_least "$(cgroup_of other)" 100
  echo 80M >"$(cgroup_of other)/memory.reclaim"
  lower '100Mi, most of it swapped out' other 64 trial 0
  remove other
  for server in redis jvm postgres; do
    squeeze "$server" {150,115,103}:trial
  done
  swapoff swap
  report
}
