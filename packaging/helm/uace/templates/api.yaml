{{- $labels := include "uace.labels" (dict "root" . "component" "api") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  # All old pods stop at once, because they must not run on a migrated database. `Recreate` would do too, but under
  # server-side apply an existing Deployment cannot be switched to it.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "uace.pod" . | nindent 6 }}
      initContainers:
        - name: migrate
          command: [uace, migrate, --wait]
          resources: {{ toJson .Values.api.resources }}
          {{- include "uace.container" (dict "root" .) | nindent 10 }}
      containers:
        - name: api
          command: [uace, api, --host, 0.0.0.0]
          ports:
            - {name: http, containerPort: 8000}
          resources: {{ toJson .Values.api.resources }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # This leaves out the broker: the API accepts jobs while Redis is down.
          readinessProbe:
            httpGet: {path: "/readyz?for=traffic", port: http}
            timeoutSeconds: 10
          {{- include "uace.container" (dict "root" .) | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
