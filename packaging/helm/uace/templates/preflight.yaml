{{- $labels := include "uace.labels" (dict "root" . "component" "preflight") -}}
# If the image cannot be pulled or the settings are wrong, Helm stops here, and the running pods are left alone.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-preflight
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "uace.pod" . | nindent 6 }}
      containers:
        - name: preflight
          command:
            - python
            - -c
            - {{ .Files.Get "files/preflight.py" | toJson }}
            {{- if .Values.autoscaling }}
            - --keda
            {{- end }}
          {{- include "uace.container" (dict "root" .) | nindent 10 }}
