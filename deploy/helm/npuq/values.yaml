# docs/kubernetes.md says how to build the images. With no values, the pool has one worker, on the emulator.
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Any NPUQ_* variables, for the service and every worker. See docs/settings.md.
settings: {}

service:
  image: npuq-service
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

redis:
  # To use a Redis of your own, name a Secret whose key `url` holds its address.
  urlSecret: ""
  # Of that Redis, for the NetworkPolicy.
  port: 6379
  image: redis:7.4
  maxmemory: 2gb
  storage: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    # Rewriting its log may take as much again as maxmemory.
    limits: {memory: 5Gi}

# Each entry with replicas is a StatefulSet. Keep the memory limit above NPUQ_JOB_MEMORY_BYTES times a pod's slots.
workers:
  emulator:
    replicas: 1
    image: npuq-worker-cpu
    toolchain: emulator
    settings: {NPUQ_JOB_MEMORY_BYTES: 3GiB}
    resources:
      requests: {cpu: "1", memory: 2Gi}
      limits: {cpu: "4", memory: 8Gi}
  # A family may also have schedulerName, podLabels, podAnnotations, nodeSelector, tolerations, runtimeClassName,
  # mountDriver and mountUnifiedBus. Its pods go to nodes whose label huawei.com/npu.chip.name is among its chipNames.
  a2:
    replicas: 0
    image: npuq-worker-a2
    toolchain: adapter
    chipResource: huawei.com/Ascend910
    chips: 1
    chipNames: [910B1, 910B2, 910B2C, 910B3, 910B4, 910B4-1]
  a3:
    replicas: 0
    image: npuq-worker-a3
    toolchain: adapter
    chipResource: huawei.com/Ascend910
    # The driver wants a card's two dies in one container. docs/kubernetes.md has the three ways to ensure that.
    chips: 2
    chipsInNode: 16
    independentDies: false
    chipNames: [Ascend910]
  "950":
    replicas: 0
    image: npuq-worker-950
    toolchain: mainline
    chipResource: huawei.com/npu
    chips: 1
    chipNames: [Ascend950PR, Ascend950DT, Ascend350]

# What mountUnifiedBus mounts. The names may differ with the driver's release.
unifiedBusPaths:
  - /usr/lib64/urma
  - /usr/lib64/liburma.so.0
  - /usr/lib64/liburma_common.so.0
  - /usr/lib64/libummu.so.1
  - /usr/lib64/libnl-3.so.200
  - /usr/lib64/libnl-genl-3.so.200

networkPolicy:
  enabled: true
  # More rules for workers, and so for jobs: to reach a package index, say.
  workerEgress: []

ingress:
  # An Ingress is made if this is set.
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

serviceMonitor:
  # A ServiceMonitor and the alert rules are made if this names a Secret whose key `token` holds a read-only token.
  tokenSecret: ""
  labels: {}
