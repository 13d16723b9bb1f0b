{{- if .Values.serviceMonitor.tokenSecret }}
{{- $own := dict "root" . "part" "service" }}
{{- $metadata := merge (include "npuq.metadata" $own | fromYaml) (dict "labels" .Values.serviceMonitor.labels) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ $metadata | toJson }}
spec:
  # The alert rules go by the job's name.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "npuq.selector" $own | nindent 6 }}
  endpoints:
    - port: http
      authorization:
        credentials: {name: {{ .Values.serviceMonitor.tokenSecret | quote }}, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ $metadata | toJson }}
spec: {{ .Files.Get "alerts.yml" | fromYaml | toJson }}
{{- end }}
