{{- if and .Values.persistence.enabled (not .Values.persistence.existingClaim) (not (include "weir.storeSecret" .)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
