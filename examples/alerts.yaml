# Prometheus alert rules for resizelet.
groups:
- name: resizelet
  rules:
  - alert: ResizeletResizeWaits
    expr: sum without (priority_bucket) (resizelet_pod_pending_resizes) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A resize on {{ $labels.instance }} has been {{ $labels.reason }} for 15 minutes. See resizectl describe node.
  - alert: ResizeletDecreaseHeld
    expr: resizelet_pod_held_resizes > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: A workload on {{ $labels.instance }} does not fit its lower memory limit. See resizectl get pods -A.
  - alert: ResizeletResizeFails
    expr: resizelet_pod_failing_resizes > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Limits on {{ $labels.instance }} cannot be set because of an error. See resizectl get events -A.
  - alert: ResizeletNodeOvercommitted
    expr: >-
      resizelet_node_allocated_memory_bytes > resizelet_node_allocatable_memory_bytes
      or resizelet_node_allocated_cpu_cores > resizelet_node_allocatable_cpu_cores
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Pods on {{ $labels.instance }} hold more than is allocatable, so none can grow.
  - alert: ResizeletSchedulerLost
    expr: resizelet_scheduler_connected == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has no scheduler, so nothing is preempted. See resizectl doctor."
  - alert: ResizeletMemoryAtCeiling
    expr: resizelet_memory_limits_at_ceiling > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A memory limit on {{ $labels.instance }} has grown to its ceiling. See resizectl top.
  - alert: ResizeletNoRoomToGrow
    expr: increase(resizelet_memory_brake_deadlines_total[10m]) > 0
    labels: {severity: warning}
    annotations:
      summary: A workload on {{ $labels.instance }} needed more memory, and none came in time. See resizectl get events -A.
  - alert: ResizeletOomKill
    expr: increase(resizelet_container_oom_kills_total[10m]) > 0
    labels: {severity: warning}
    annotations:
      summary: A container on {{ $labels.instance }} ran out of memory. See resizectl get events -A.
