{{- if .Values.networkPolicy.enabled }}
{{- $redis := dict "root" . "part" "redis" }}
{{- $workers := dict "app.kubernetes.io/instance" .Release.Name "npuq/worker" "true" }}
# Jobs share their worker's network, so it reaches only Redis and DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "npuq.metadata" (dict "root" . "part" "workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ $workers | toJson }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if .Values.redis.urlSecret }}
    - ports: [{port: {{ .Values.redis.port }}}]
    {{- else }}
    - ports: [{port: 6379}]
      to:
        - podSelector:
            matchLabels: {{- include "npuq.selector" $redis | nindent 14 }}
    {{- end }}
    {{- range .Values.networkPolicy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
{{- if not .Values.redis.urlSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "npuq.metadata" $redis | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "npuq.selector" $redis | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {{ $workers | toJson }}
        - podSelector:
            matchLabels: {{- include "npuq.selector" (dict "root" . "part" "service") | nindent 14 }}
{{- end }}
{{- end }}
