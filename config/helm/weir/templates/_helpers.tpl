{{- define "weir.name" -}}
{{- $usual := ternary .Release.Name (printf "%s-weir" .Release.Name) (contains "weir" .Release.Name) -}}
{{- default $usual .Values.fullnameOverride | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "weir.metadata" -}}
name: {{ include "weir.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "weir.labels" . | nindent 2 }}
{{- end }}

{{- define "weir.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ default $.Chart.AppVersion .tag }}{{ end }}
{{- end -}}
{{- end }}

{{- define "weir.scheme" -}}
{{ if .Values.admin.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* The names of the Secrets that hold these. Empty where there is none. */}}
{{- define "weir.storeSecret" -}}
{{ if .Values.store.url }}{{ include "weir.name" . }}{{ else }}{{ .Values.store.existingSecret }}{{ end }}
{{- end }}

{{- define "weir.tokenSecret" -}}
{{ if .Values.admin.token }}{{ include "weir.name" . }}{{ else }}{{ .Values.admin.existingSecret }}{{ end }}
{{- end }}

{{- define "weir.readTokenSecret" -}}
{{ if .Values.admin.readToken }}{{ include "weir.name" . }}{{ else }}{{ .Values.admin.existingSecret }}{{ end }}
{{- end }}
