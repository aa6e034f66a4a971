{{- $claims := and .Values.persistence.enabled (not .Values.config.database) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gitsync.metadata" . | nindent 2 }}
  annotations: {{- include "gitsync.protected" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ ternary "Recreate" "RollingUpdate" (empty .Values.config.database) }}
  selector:
    matchLabels: {{- include "gitsync.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "gitsync.selector" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      {{- /* With --reuse-values the key may be missing, which must not mean 0. */}}
      terminationGracePeriodSeconds: {{ int (ternary .Values.terminationGracePeriodSeconds 1920 (hasKey .Values "terminationGracePeriodSeconds")) }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: gitsync
          image: {{ quote .Values.image }}
          args: [run]
          env:
            - {name: GITSYNC_CONFIG, value: /etc/gitsync/gitsync.yaml}
            - {name: HOME, value: /tmp}
            {{- if dig "limits" "memory" "" (.Values.resources | default dict) }}
            - name: GITSYNC_MEMORY_MIB
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.envSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8420}
            - {name: metrics, containerPort: 8421}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gitsync, readOnly: true}
            - {name: state, mountPath: /var/lib/gitsync}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: {{ quote .Release.Name }}}
              {{- range .Values.fileSecrets }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        - name: state
          {{- if $claims }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default .Release.Name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- if and $claims (not .Values.persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gitsync.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    {{- include "gitsync.protected" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gitsync.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "gitsync.selector" . | nindent 6 }}
{{- end }}
