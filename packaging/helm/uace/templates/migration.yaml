{{- $labels := include "uace.labels" (dict "root" . "component" "migration") -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migration
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "uace.pod" . | nindent 6 }}
      containers:
        - name: migration
          command: [uace, migrate]
          {{- include "uace.container" . | nindent 10 }}
