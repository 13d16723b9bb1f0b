{{- $own := dict "root" . "part" "service" }}
{{- $settings := dict "NPUQ_HOST" "0.0.0.0" "NPUQ_PORT" "8750" }}
{{- with .Values.ingress.host }}
{{- $_ := set $settings "NPUQ_PUBLIC_URL" (printf "%s://%s" (empty $.Values.ingress.tlsSecret | ternary "http" "https") .) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
spec:
  replicas: {{ .Values.service.replicas }}
  selector:
    matchLabels: {{- include "npuq.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "npuq.selector" $own | nindent 8 }}
    spec:
      {{- include "npuq.pod" $own | nindent 6 }}
      containers:
        - name: service
          image: {{ .Values.service.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve]
          env: {{- include "npuq.settings" (dict "root" . "settings" (mergeOverwrite $settings .Values.settings)) | nindent 12 }}
          ports: [{name: http, containerPort: 8750}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 6
          # Not /healthz: a restart does not bring Redis back.
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 30
          resources: {{ .Values.service.resources | toJson }}
          securityContext:
            {{- include "npuq.confinement" . | nindent 12 }}
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "npuq.selector" $own | nindent 4 }}
  ports: [{name: http, port: 8750, targetPort: http}]
{{- if .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "npuq.metadata" $own | nindent 2 }}
  annotations: {{ .Values.ingress.annotations | toJson }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls: [{hosts: [{{ $.Values.ingress.host | quote }}], secretName: {{ . | quote }}}]
  {{- end }}
  rules:
    - host: {{ .Values.ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "npuq.name" $own }}, port: {name: http}}
{{- end }}
