{{- range $role, $workers := .Values.workers }}
{{- $labels := include "uace.labels" (dict "root" $ "component" $role) }}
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
      containers:
        - name: worker
          command: [uace, worker]
          resources: {{ toJson $workers.resources }}
          # Not for liveness: a worker outlasts an outage, and a restart would lose its work.
          readinessProbe:
            exec: {command: [uace, check]}
            periodSeconds: 60
            timeoutSeconds: 30
          {{- include "uace.container" $ | nindent 10 }}
            - {name: UACE_WORKER_ROLE, value: {{ $role }}}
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
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: UACE_DATABASE_URL
        query: SELECT pieces FROM workload WHERE role = '{{ $role }}'
        # A shard is over in seconds, so a new pod pays only when many wait.
        targetQueryValue: {{ eq $role "networks" | ternary "8" "1" | quote }}
{{- end }}
{{- end }}
