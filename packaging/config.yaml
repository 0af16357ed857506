# The settings of resizelet. All are optional. Each value below is the default or an example.
# After a change, run: systemctl reload resizelet
# /usr/share/doc/resizelet/reference/daemon.md explains each setting.

# What pods may request in total. The default is the machine's capacity, less systemReserved.
#allocatable: {cpu: 8, memory: 16Gi}
# What is kept for the rest of the system. The default is no CPU, and a tenth of the memory up to 1Gi.
#systemReserved: {cpu: 500m, memory: 2Gi}

# How long a lower memory limit is tested before it is enforced.
#memoryTrialWindow: 2s
# The defaults for memory QoS. A pod's annotations override them.
#memoryThrottlingFactor: none
#memoryReservationPolicy: None
# How long a workload waits at a throttle, or at the brake of its memory ceiling.
#memoryThrottlingDeadline: 30s

# A folder of manifests that is applied at each start and reload. What is removed from it is deleted or released.
#staticPodPath: /etc/resizelet/manifests

# Whether a manifest's images are run without --run-images. That needs the packages podman and crun.
#runImages: false

#finishedPodRetention: 24h
#maxPods: 4096

# Root may do everything. These groups and certificates may read, or read and resize. Members of runGroup may also
# run pods as themselves, in the namespace default and in those that runNamespaces grants them.
#access:
#  readGroup: adm
#  resizeGroup: operator
#  runGroup: users
#  runNamespaces:
#    team-a: {users: [1000], groups: [100]}
#  certificates:
#    controller.example.com: resize

# A change below this line needs: systemctl restart resizelet

#memorySwap: {swapBehavior: NoSwap}
#maxConnections: 4096
#maxWatchers: 4096
# Whether the usage of every unit, container and pod is recorded, for resizectl history and recommend.
#recordHistory: true

# A scheduler evicts pods of a lower priority to make room for a deferred resize.
# To use this one, also run: systemctl enable --now resizelet-scheduler
#scheduler: unix:///run/resizelet-scheduler/scheduler.sock
# Where to serve Prometheus metrics, over plain HTTP.
#metricsListen: 127.0.0.1:9744
# Whether those include the size and the usage of each container.
#podMetrics: false
# Where to serve the API on TCP. This needs the three TLS files, as does a scheduler on https.
#listen: 0.0.0.0:7444
#tlsCertFile: /etc/resizelet/node.crt
#tlsPrivateKeyFile: /etc/resizelet/node.key
#tlsCaFile: /etc/resizelet/ca.crt

#nodeName: node-1
#socket: /run/resizelet/resizelet.sock
#stateDir: /var/lib/resizelet
#cgroupRoot: /sys/fs/cgroup/resizelet
#dockerSocket: /var/run/docker.sock
#podmanSocket: /run/podman/podman.sock
