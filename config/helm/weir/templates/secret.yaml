{{- $secrets := dict "store-url" .Values.store.url "token" .Values.admin.token "read-token" .Values.admin.readToken }}
{{- if or (compact (values $secrets)) .Values.secretEnv }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
data:
  {{- range $key, $value := $secrets }}
  {{- if $value }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
  {{- end }}
  {{- range $variable, $value := .Values.secretEnv }}
  env.{{ $variable }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
