# A policy for resizelet-scheduler. Each budget counts the pods of its namespace on all nodes.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: db
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app: db
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: workers
  namespace: jobs
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchExpressions:
    - {key: tier, operator: NotIn, values: [scratch]}
