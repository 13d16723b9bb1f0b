{{- $driver := dict "driver" "/usr/local/Ascend/driver" "dcmi" "/usr/local/dcmi" "npu-smi" "/usr/local/bin/npu-smi" "install-info" "/etc/ascend_install.info" }}
{{- range $family, $worker := .Values.workers }}
{{- if $worker.replicas }}
{{- $own := dict "root" $ "part" $family }}
{{- $settings := dict "NPUQ_JOB_UIDS" "1" "NPUQ_HEARTBEAT_FILE" "/tmp/heartbeat" "NPUQ_FORGET_SECONDS" "3600" }}
{{- $_ := set $settings (printf "NPUQ_%s_PYTHON" (upper $worker.toolchain)) "python3" }}
{{- $resources := deepCopy ($worker.resources | default dict) }}
{{- if $worker.chips }}
{{- $_ := merge $resources (dict "limits" (dict $worker.chipResource $worker.chips)) }}
{{- else }}
{{- $_ := set $settings "NPUQ_DEVICES" "none" }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
spec:
  # Stable names keep a worker's drain across restarts.
  serviceName: {{ include "npuq.name" $own }}
  replicas: {{ $worker.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "npuq.selector" $own | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "npuq.selector" $own | nindent 8 }}
        npuq/worker: "true"
    spec:
      {{- include "npuq.pod" $own | nindent 6 }}
      # SIGTERM lets running jobs finish. Those that outlast this run again elsewhere.
      terminationGracePeriodSeconds: 660
      nodeSelector: {{ $worker.nodeSelector | default dict | toJson }}
      tolerations: {{ $worker.tolerations | default list | toJson }}
      {{- with $worker.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      containers:
        - name: worker
          image: {{ $worker.image | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          # Not `command`, which would replace CANN's entry point.
          args: [npuq, worker]
          env:
            - name: NPUQ_WORKER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "npuq.settings" (dict "root" $ "settings" (mergeOverwrite $settings $.Values.settings ($worker.settings | default dict))) | nindent 12 }}
          readinessProbe:
            exec: {command: [sh, -c, 'test -n "$(find /tmp/heartbeat -mmin -1)"']}
            timeoutSeconds: 5
          # With slack, since the file also ages while Redis is down.
          livenessProbe:
            exec: {command: [sh, -c, 'test -n "$(find /tmp/heartbeat -mmin -15)"']}
            initialDelaySeconds: 300
            timeoutSeconds: 5
          resources: {{ $resources | toJson }}
          # Root, to give each user's jobs a uid of their own, and to clear up after a sandbox that died.
          securityContext:
            {{- include "npuq.confinement" $ | nindent 12 }}
            runAsUser: 0
            runAsGroup: 0
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, KILL, SETGID, SETUID]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            - {name: cache, mountPath: /var/lib/npuq}
            {{- range $name, $path := $worker.mountDriver | default false | ternary $driver dict }}
            - {name: {{ $name }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: cache, emptyDir: {}}
        {{- range $name, $path := $worker.mountDriver | default false | ternary $driver dict }}
        - {name: {{ $name }}, hostPath: {path: {{ $path }}}}
        {{- end }}
{{- end }}
{{- end }}
