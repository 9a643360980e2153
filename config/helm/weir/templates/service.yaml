apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: {{ int .Values.admin.port }}
      targetPort: admin
