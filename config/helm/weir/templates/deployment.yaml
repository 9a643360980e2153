{{- include "weir.refusals" . }}
{{- $isFleet := include "weir.storeSecret" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  strategy:
    {{- if $isFleet }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- else }}
    # Two hosts cannot have one SQLite store.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "weir.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
        checksum/secret: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainTimeoutSeconds 10 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: weir
          image: {{ include "weir.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          workingDir: /etc/weir
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: admin
              containerPort: {{ int .Values.admin.port }}
          env:
            {{- include "weir.environment" . | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- /* Only readiness waits for the broker: a restart would not bring it back. */}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- $request := dict "path" $path "port" "admin" "scheme" (include "weir.scheme" $ | upper) }}
          {{ $probe }}:
            {{- merge (dict "httpGet" $request) (get $.Values $probe | default dict) | toYaml | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            # One file, so that the image's /etc/weir/plugins stays in view.
            - name: config
              mountPath: /etc/weir/weir.toml
              subPath: weir.toml
              readOnly: true
            - name: data
              mountPath: /var/lib/weir
            - name: tmp
              mountPath: /tmp
            {{- if .Values.plugins.volume }}
            - name: plugins
              mountPath: /etc/weir/plugins
              readOnly: true
            {{- end }}
            {{- if .Values.admin.tls.existingSecret }}
            - name: admin-tls
              mountPath: /etc/weir/admin-tls
              readOnly: true
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "weir.name" . | quote }}
        - name: data
          {{- if and (not $isFleet) .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ default (include "weir.name" .) .Values.persistence.existingClaim | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.plugins.volume }}
        - name: plugins
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.admin.tls.existingSecret }}
        - name: admin-tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
