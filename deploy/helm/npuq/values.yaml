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
  # A2 and A3 nodes have the same resource and label. In a cluster with both, add node.kubernetes.io/npu.chip.name.
  a2:
    replicas: 0
    image: npuq-worker-a2
    toolchain: adapter
    chipResource: huawei.com/Ascend910
    chips: 1
    nodeSelector: {accelerator: huawei-Ascend910}
  a3:
    replicas: 0
    image: npuq-worker-a3
    toolchain: adapter
    chipResource: huawei.com/Ascend910
    # The two of one card. By default the driver wants them in one container.
    chips: 2
    nodeSelector: {accelerator: huawei-Ascend910}
  "950":
    replicas: 0
    image: npuq-worker-950
    toolchain: mainline
    chipResource: huawei.com/npu
    chips: 1
    nodeSelector: {accelerator: huawei-npu}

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
