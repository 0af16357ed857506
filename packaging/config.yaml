# The settings of resizelet. None is needed, and what is shown is the default or an example.
# After a change, run: systemctl reload resizelet
# /usr/share/doc/resizelet/daemon.md explains each.

# What pods may request in total. By default: the machine, less systemReserved.
#allocatable: {cpu: 8, memory: 16Gi}
# By default: no CPU, and a tenth of the memory up to 1Gi.
#systemReserved: {cpu: 500m, memory: 2Gi}

# For how long a lower memory limit is tried out before it is written.
#memoryTrialWindow: 2s
# Memory QoS, for pods whose annotations do not say.
#memoryThrottlingFactor: none
#memoryReservationPolicy: None
#memoryThrottlingDeadline: 30s

#finishedPodRetention: 24h
#maxPods: 4096

# Root may do everything. These may read, or read and resize.
#access:
#  readGroup: adm
#  resizeGroup: operator
#  certificates:
#    controller.example.com: resize

# A change below this line needs: systemctl restart resizelet

#memorySwap: {swapBehavior: NoSwap}
#maxConnections: 4096
#maxWatchers: 4096

# Lets a deferred resize evict pods of a lower priority. Also run: systemctl enable --now resizelet-scheduler
#scheduler: unix:///run/resizelet-scheduler/scheduler.sock
# Prometheus metrics, over plain HTTP.
#metricsListen: 127.0.0.1:9744
# The API on TCP. It needs the three files, and so does a scheduler on https.
#listen: 0.0.0.0:7444
#tlsCertFile: /etc/resizelet/node.crt
#tlsPrivateKeyFile: /etc/resizelet/node.key
#tlsCaFile: /etc/resizelet/ca.crt

#nodeName: node-1
#socket: /run/resizelet/resizelet.sock
#stateDir: /var/lib/resizelet
#cgroupRoot: /sys/fs/cgroup/resizelet
#dockerSocket: /var/run/docker.sock
