# Build the Dockerfile, push it, and name it here.
image: ""
imagePullSecrets: []

# A Secret whose keys become environment variables. It needs UACE_DATABASE_URL (as postgresql://…) and
# UACE_BROKER_URL, and takes AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and UACE_WEBHOOK_SECRET.
secretName: uace

# Where files and the cache are kept: an s3:// URL, or else a ReadWriteMany claim that all pods mount.
storage:
  url: ""
  claimName: ""

# A ReadWriteMany claim for downloaded encoders. Without one, each pod downloads its own.
modelsClaimName: ""
serviceAccountName: ""

# Other variables, for all pods. Quote large numbers.
settings:
  UACE_REQUIRE_KEYS: "true"

api:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1Gi}

# With `autoscaling`, which needs KEDA, the queue decides between `min` and `max`. Without it, or while KEDA cannot
# query the database, there are `replicas`. KEDA needs the database's full host name: postgres.NAMESPACE.svc.cluster.local.
autoscaling: false
workers:
  estimates:
    replicas: 1
    min: 1
    max: 4
    resources:
      requests: {cpu: "2", memory: 4Gi}
      limits: {cpu: "4", memory: 18Gi}
    nodeSelector: {}
    tolerations: []
  networks:
    replicas: 1
    min: 0
    max: 8
    # A worker with a GPU gets UACE_DEVICE=cuda, and exits if it cannot use it.
    # For networks on CPUs, set the GPU's limit to null.
    resources:
      requests: {cpu: "4", memory: 8Gi}
      limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: 1}
    nodeSelector: {}
    tolerations: []
