{{- if .Values.autoscaling.enabled }}
{{- $name := include "weir.name" . }}
{{- $origin := printf "%s://%s.%s.svc:%d" (include "weir.scheme" .) $name .Release.Namespace (int .Values.admin.port) }}
{{- $trigger := dict
  "url" (printf "%s/v1/replicas?minimum=%d" $origin (int .Values.replicaCount))
  "valueLocation" "replicas"
  "targetValue" "1"
  "authMode" "bearer" }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: token
      name: {{ include "weir.readTokenSecret" . | quote }}
      key: read-token
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ quote $name }}
  minReplicaCount: {{ int .Values.replicaCount }}
  maxReplicaCount: {{ int .Values.autoscaling.maxReplicas }}
  {{- with .Values.autoscaling.behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  # There is no fallback, so while Weir gives no advice the replicas stay as they are.
  triggers:
    - type: metrics-api
      # The value over a target of 1 for each pod: the advice is the number of pods.
      metricType: AverageValue
      metadata:
        {{- mergeOverwrite $trigger .Values.autoscaling.triggerMetadata | toYaml | nindent 8 }}
      authenticationRef:
        name: {{ quote $name }}
{{- end }}
