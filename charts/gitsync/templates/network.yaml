apiVersion: v1
kind: Service
metadata: {{- include "gitsync.metadata" . | nindent 2 }}
spec:
  selector: {{- include "gitsync.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8420, targetPort: http}
    - {name: metrics, port: 8421, targetPort: metrics}
{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gitsync.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ required "ingress.host is needed" $ingress.host | quote }}
      http:
        paths:
          {{- range $ingress.paths }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service: {name: {{ quote $.Release.Name }}, port: {name: http}}
          {{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gitsync.metadata" . | nindent 2 }}
  {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "gitsync.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics}
{{- end }}
