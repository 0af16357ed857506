# The quotas of docs/guides/ci-host.md. A job that states no size gets half a CPU, so each user runs two at a time.
apiVersion: v1
kind: LimitRange
metadata: {name: sizes, namespace: alice}
spec:
  limits:
  - {type: Container, default: {cpu: 500m, memory: 256Mi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: total, namespace: alice}
spec:
  hard: {requests.cpu: 1, limits.cpu: 1, limits.memory: 1Gi, pods: 10}
---
apiVersion: v1
kind: LimitRange
metadata: {name: sizes, namespace: bob}
spec:
  limits:
  - {type: Container, default: {cpu: 500m, memory: 256Mi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: total, namespace: bob}
spec:
  hard: {requests.cpu: 1, limits.cpu: 1, limits.memory: 1Gi, pods: 10}
---
# Every member of runGroup may use the namespace default. This closes it, for root too.
apiVersion: v1
kind: ResourceQuota
metadata: {name: closed, namespace: default}
spec:
  hard: {pods: 0}
