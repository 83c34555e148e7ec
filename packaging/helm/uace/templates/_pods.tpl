{{- define "uace.labels" -}}
app.kubernetes.io/name: uace
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "uace.pod" -}}
# Kubernetes would set UACE_API_PORT and the like, among our own settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: shm, emptyDir: {medium: Memory}}
  - name: data
    {{- include "uace.volume" .Values.storage.claimName | nindent 4 }}
  - name: models
    {{- include "uace.volume" .Values.modelsClaimName | nindent 4 }}
{{- end }}

{{- define "uace.volume" -}}
{{- if . }}persistentVolumeClaim: {claimName: {{ . | quote }}}{{ else }}emptyDir: {}{{ end }}
{{- end }}

{{/* Takes `root`, and `env` with any variables that replace those of `settings`. */}}
{{- define "uace.container" -}}
{{- $values := .root.Values }}
{{- if eq (empty $values.storage.url) (empty $values.storage.claimName) }}
{{- fail "Set one of storage.url and storage.claimName: all pods must see the same files." }}
{{- end -}}
image: {{ required "Set image to where you pushed the Dockerfile's image." $values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: shm, mountPath: /dev/shm}
  - {name: data, mountPath: /data}
  - {name: models, mountPath: /models}
envFrom:
  - secretRef: {name: {{ $values.secretName | quote }}}
env:
  {{- $env := dict "UACE_STORAGE_URL" $values.storage.url }}
  {{- range $name, $value := mergeOverwrite $env (deepCopy $values.settings) (.env | default dict) }}
  - {name: {{ $name | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
  {{- end }}
{{- end }}
