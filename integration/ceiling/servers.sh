# shellcheck shell=bash
# Debian's Redis, PostgreSQL, JVM and Python, each past its base.

POSTGRES=(/usr/lib/postgresql/*/bin)

has_logged() { resizectl logs "$1" 2>&1 | grep "$2" >/dev/null; }

# outcome NAME BASE COMMAND...: says whether the command succeeds, and what has become of the pod.
outcome() {
  local result=finished
  "${@:3}" >output 2>&1 || result="FAILED ($(tail -n 1 output))"
  printf '%-10s %s; base %s, %d growths, limit %s, %s s at the brake\n' "$1" "$result" "$2" "$(growths_of "$1")" \
    "$(field "$1" '.status.memoryCeiling.limits[0].limit')" "$(field "$1" .status.memoryCeiling.brakeSeconds | cut -c-4)"
  remove_pod "$1" own
}

# start_postgres FLAG...
start_postgres() {
  if [[ ! -d postgres ]]; then
    install -d -o postgres postgres
    runuser -u postgres -- "${POSTGRES[0]}/initdb" --no-sync --auth trust postgres/data >/dev/null
  fi
  resizectl run postgres --user postgres "$@" -- \
    "${POSTGRES[0]}/postgres" -D postgres/data -h '' -k "$PWD/postgres" -c shared_buffers=48MB >/dev/null
  wait_until has_logged postgres 'ready to accept'
}

as_client() { "${POSTGRES[0]}/$1" -h "$PWD/postgres" -U postgres "${@:2}" postgres; }

sort_in_memory() {
  as_client psql -c "set work_mem = '1GB'; explain analyze
    select repeat(md5(n::text), 16) collate \"C\" as text from generate_series(1, 500000) n order by text" | grep quicksort
}

fill_redis() { [[ $(redis-cli -s redis.sock debug populate 300000 key 1000) == OK ]]; }

part_servers() {
  step "Servers past their base"
  start_daemon --allocatable cpu=2,memory=2Gi
  local job=(--memory 64Mi --memory-ceiling 2Gi --attach --)
  resizectl run redis --memory 64Mi --memory-ceiling 2Gi -- \
    redis-server --port 0 --unixsocket "$PWD/redis.sock" --enable-debug-command yes --save '' >/dev/null
  wait_until has_logged redis 'Ready to accept'
  outcome redis 64Mi fill_redis
  start_postgres --memory 128Mi --memory-ceiling 2Gi
  outcome postgres 128Mi sort_in_memory
  outcome jvm 64Mi resizectl run jvm "${job[@]}" java -Xmx600m "${ceiling:?}/Fill.java"
  outcome python 64Mi resizectl run python "${job[@]}" \
    python3 -c 'rows = {number: str(number) * 40 for number in range(1_000_000)}'
  stop_daemon
}

# The data and the log do not fit the cache, so with a ceiling the server is always at its brake.
part_pgbench() {
  step "PostgreSQL under pgbench, in turns of 10 s with a ceiling and without"
  start_daemon --allocatable cpu=2,memory=2Gi
  start_postgres --memory 256Mi
  as_client pgbench --initialize --init-steps dtGp --scale 10 --quiet &>/dev/null
  as_client pgbench --no-vacuum --client 3 --time 10 >/dev/null
  local size
  for size in $(printf '2Gi none none 2Gi %.0s' {1..4}); do
    resizectl resize postgres --memory-ceiling "$size" >/dev/null
    as_client pgbench --no-vacuum --client 3 --time 10 | awk '/^tps/ { print $3 }' >>"tps-$size"
  done
  for size in none 2Gi; do
    printf 'ceiling %-5s median %s transactions a second, of %s\n' "$size" "$(median <"tps-$size")" "$(sort -n "tps-$size" | cut -d. -f1 | xargs)"
  done
  echo "$(sed -n 's/^high //p' "$(cgroup_of postgres)/memory.events") times at the brake, $(growths_of postgres) growths"
  remove_pod postgres own
  stop_daemon
}
