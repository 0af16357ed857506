# The pod of docs/tutorial.md. A change of CPU reaches the running process; a change of memory restarts it.
apiVersion: v1
kind: Namespace
metadata:
  name: demo
---
apiVersion: v1
kind: Pod
metadata:
  name: resize-demo
  namespace: demo
spec:
  containers:
  - name: app
    image: busybox:1.37
    command: [sh, -c, "trap exit TERM; echo started; sleep infinity & wait"]
    resizePolicy:
    - resourceName: cpu
      restartPolicy: NotRequired
    - resourceName: memory
      restartPolicy: RestartContainer
    resources:
      requests: {cpu: 500m, memory: 128Mi}
      limits: {cpu: 500m, memory: 128Mi}
