{{- define "weir.environment" -}}
{{- $name := include "weir.name" . -}}
- name: WEIR_DATA_DIR
  value: /var/lib/weir
- name: WEIR_DRAIN_TIMEOUT
  value: {{ int .Values.drainTimeoutSeconds }}s
- name: WEIR_ADMIN__LISTEN
  value: {{ printf "%s:%d" .Values.admin.address (int .Values.admin.port) | quote }}
{{- with include "weir.storeSecret" . }}
{{ include "weir.fromSecret" (list "WEIR_STORE__URL" . (ternary "store-url" $.Values.store.existingSecretKey (not $.Values.store.existingSecret))) }}
{{- end }}
{{- with include "weir.tokenSecret" . }}
{{ include "weir.fromSecret" (list "WEIR_ADMIN__TOKEN" . "token") }}
{{- end }}
{{- with include "weir.readTokenSecret" . }}
{{ include "weir.fromSecret" (list "WEIR_ADMIN__READ_TOKEN" . "read-token") }}
{{- end }}
{{- if .Values.admin.tls.existingSecret }}
- name: WEIR_ADMIN__TLS__CERTIFICATE
  value: /etc/weir/admin-tls/tls.crt
- name: WEIR_ADMIN__TLS__KEY
  value: /etc/weir/admin-tls/tls.key
{{- end }}
{{- range $variable, $_ := .Values.secretEnv }}
{{ include "weir.fromSecret" (list $variable $name (printf "env.%s" $variable)) }}
{{- end }}
- name: POD_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.name
{{- if .Values.otel.endpoint }}
{{- $theirs := list }}
{{- range .Values.env }}{{ $theirs = append $theirs .name }}{{ end }}
{{- range $variable, $_ := .Values.secretEnv }}{{ $theirs = append $theirs $variable }}{{ end }}
{{- $otel := dict
  "OTEL_EXPORTER_OTLP_ENDPOINT" .Values.otel.endpoint
  "OTEL_EXPORTER_OTLP_PROTOCOL" .Values.otel.protocol
  "OTEL_SERVICE_NAME" $name
  "OTEL_RESOURCE_ATTRIBUTES" (printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" .Release.Namespace)
  "OTEL_TRACES_SAMPLER" "parentbased_traceidratio"
  "OTEL_TRACES_SAMPLER_ARG" .Values.otel.sampleRatio }}
{{- range $variable, $value := $otel }}
{{- if not (has $variable $theirs) }}
- name: {{ $variable }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes a list: the variable, the Secret, and its key. */}}
{{- define "weir.fromSecret" -}}
- name: {{ index . 0 | quote }}
  valueFrom:
    secretKeyRef:
      name: {{ index . 1 | quote }}
      key: {{ index . 2 | quote }}
{{- end }}
