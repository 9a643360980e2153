{{/* Values that would install, and then not work as they seem to. */}}
{{- define "weir.refusals" -}}
{{- $values := .Values -}}
{{- if not $values.image.repository -}}
  {{- fail "image.repository is not set; build Weir's Dockerfile, push it, and name it here" -}}
{{- end -}}

{{- $config := fromToml $values.config -}}
{{- if $config.Error -}}
  {{- fail (printf "config is not TOML (%s); give the file's text, as in --set-file config=weir.toml" $config.Error) -}}
{{- else if not $config -}}
  {{- fail "config is not set; add --set-file config=weir.toml" -}}
{{- end -}}
{{- range $key, $value := dict "data_dir" "persistence" "drain_timeout" "drainTimeoutSeconds" "store" "store" "admin" "admin" -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "config has `%s`, which the chart sets; remove it, and use the chart's value `%s`" $key $value) -}}
  {{- end -}}
{{- end -}}

{{- if and $values.store.url $values.store.existingSecret -}}
  {{- fail "store.url and store.existingSecret are both set; keep one" -}}
{{- end -}}
{{- if and $values.admin.existingSecret (or $values.admin.token $values.admin.readToken) -}}
  {{- fail "admin.existingSecret is set beside admin.token or admin.readToken; keep the Secret or the tokens" -}}
{{- end -}}
{{- if and $values.admin.token (eq $values.admin.token $values.admin.readToken) -}}
  {{- fail "admin.readToken is the same as admin.token, so it could change everything; give it another value" -}}
{{- end -}}

{{- if or $values.autoscaling.enabled (gt (int $values.replicaCount) 1) -}}
  {{- if not (include "weir.storeSecret" .) -}}
    {{- fail "several replicas need a shared store, or each has its own commands and idempotency log; set store.url or store.existingSecret" -}}
  {{- end -}}
  {{- if not (include "weir.tokenSecret" .) -}}
    {{- fail "several replicas need a shared token, or each generates its own; set admin.token or admin.existingSecret" -}}
  {{- end -}}
{{- end -}}
{{- if $values.autoscaling.enabled -}}
  {{- if not (include "weir.readTokenSecret" .) -}}
    {{- fail "autoscaling needs a token for KEDA; set admin.readToken or admin.existingSecret" -}}
  {{- end -}}
  {{- if or (lt (int $values.replicaCount) 1) (gt (int $values.replicaCount) (int $values.autoscaling.maxReplicas)) -}}
    {{- fail "under autoscaling, replicaCount must be from 1, since a host gives the advice, to autoscaling.maxReplicas" -}}
  {{- end -}}
{{- end -}}
{{- end }}
