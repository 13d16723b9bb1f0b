{{/* Each of these takes the root context as `root`, and the name of a part. */}}

{{- define "npuq.name" -}}
{{ printf "%s-%s" (.root.Release.Name | trunc 34 | trimSuffix "-") .part }}
{{- end }}

{{- define "npuq.selector" -}}
app.kubernetes.io/name: npuq
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part | quote }}
{{- end }}

{{- define "npuq.metadata" -}}
name: {{ include "npuq.name" . }}
labels:
  {{- include "npuq.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "npuq.pod" -}}
automountServiceAccountToken: false
# A Service called npuq would set NPUQ_PORT, which is one of our settings.
enableServiceLinks: false
imagePullSecrets: {{ .root.Values.imagePullSecrets | toJson }}
{{- end }}

{{- define "npuq.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Also takes `settings`. Helm reads every number as a float, and would write a large one as 1e+06. */}}
{{- define "npuq.settings" -}}
- name: NPUQ_REDIS_URL
  valueFrom:
    secretKeyRef:
      name: {{ .root.Values.redis.urlSecret | default (include "npuq.name" (dict "root" .root "part" "redis")) }}
      key: url
{{- range $name, $value := .settings }}
- {name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end }}
{{- end }}
