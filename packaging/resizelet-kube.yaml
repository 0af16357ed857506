# The agent for every node of a cluster. See docs/guides/kubernetes.md, and set the image below.
apiVersion: v1
kind: Namespace
metadata:
  name: resizelet
  labels:
    # The stricter levels allow neither a hostPath nor hostPID.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: resizelet-kube, namespace: resizelet}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: resizelet-kube}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: resizelet-kube}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-kube}
subjects:
- {kind: ServiceAccount, name: resizelet-kube, namespace: resizelet}
---
# RBAC cannot keep an agent to some pods, and this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: resizelet-kube}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
  matchConditions:
  - name: by-the-agent
    expression: request.userInfo.username == 'system:serviceaccount:resizelet:resizelet-kube'
  validations:
  - message: the agent may resize only the pods of its own node
    expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')]
  - message: the agent may resize only annotated pods
    expression: >-
      oldObject.metadata.?annotations.orValue({}).exists(key, key in ['resizelet/memory-ceiling', 'resizelet/memory-target'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: resizelet-kube}
spec: {policyName: resizelet-kube, validationActions: [Deny]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: resizelet-kube, namespace: resizelet}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-kube}
  template:
    metadata:
      labels: {app.kubernetes.io/name: resizelet-kube}
    spec:
      serviceAccountName: resizelet-kube
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      # It counts how often a workload's threads wait, to tell thrashing from a stream of reads.
      hostPID: true
      containers:
      - name: agent
        image: localhost/resizelet-kube:0.2.0
        args: [--cgroups=/host/cgroup, "--metrics-listen=0.0.0.0:9465"]
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        ports: [{name: metrics, containerPort: 9465}]
        resources:
          requests: {cpu: 20m, memory: 32Mi}
          limits: {memory: 128Mi}
        # The cgroup files belong to root, and their owner needs no capability to write them.
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts: [{name: cgroups, mountPath: /host/cgroup}]
      volumes:
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
