{{- range $role, $workers := .Values.workers }}
{{- $labels := include "uace.labels" (dict "root" $ "component" $role) }}
{{- $env := dict "UACE_WORKER_ROLE" $role }}
{{- /* With `auto`, a worker that cannot use its GPU would run on the CPU unnoticed. */}}
{{- range $resource, $amount := ($workers.resources).limits }}
{{- if and (regexMatch "^nvidia\\.com/(gpu|mig-)" $resource) $amount (ne (toString $amount) "0") }}
{{- $_ := set $env "UACE_DEVICE" "cuda" }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $.Values.autoscaling }}
  replicas: {{ $workers.replicas }}
  {{- end }}
  # A rolling update would wait for a spare GPU. A worker that is stopped hands its work back.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "uace.pod" $ | nindent 6 }}
      # The pause container is then process 1, and reaps what a killed job leaves.
      shareProcessNamespace: true
      nodeSelector: {{ toJson $workers.nodeSelector }}
      tolerations: {{ toJson $workers.tolerations }}
      initContainers:
        # The API's pods migrate the database once the old workers have gone.
        - name: wait-for-migration
          command: [sh, -c, "until uace check; do sleep 5; done"]
          resources: {{ toJson $workers.resources }}
          {{- include "uace.container" (dict "root" $) | nindent 10 }}
      containers:
        - name: worker
          command: [uace, worker]
          resources: {{ toJson $workers.resources }}
          # Not for liveness: a worker outlasts an outage, and a restart would lose its work.
          readinessProbe:
            exec: {command: [uace, check]}
            periodSeconds: 60
            timeoutSeconds: 30
          {{- include "uace.container" (dict "root" $ "env" $env) | nindent 10 }}
{{- if $.Values.autoscaling }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $.Release.Name }}-{{ $role }}}
  minReplicaCount: {{ $workers.min }}
  maxReplicaCount: {{ $workers.max }}
  pollingInterval: 10
  # While KEDA cannot query the database.
  fallback:
    failureThreshold: 3
    replicas: {{ max 1 $workers.replicas }}
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: UACE_DATABASE_URL
        query: SELECT pieces FROM workload WHERE role = '{{ $role }}'
        # A shard is over in seconds, so a new pod pays only when many wait.
        targetQueryValue: {{ eq $role "networks" | ternary "8" "1" | quote }}
{{- end }}
{{- end }}
