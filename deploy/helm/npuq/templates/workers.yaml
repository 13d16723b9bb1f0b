{{- $driver := list "/usr/local/Ascend/driver" "/usr/local/dcmi" "/usr/local/bin/npu-smi" "/etc/ascend_install.info" }}
{{- $isFresh := "import os, sys, time; sys.exit(time.time() - os.path.getmtime('/tmp/heartbeat') > int(sys.argv[1]))" }}
{{- range $family, $worker := .Values.workers }}
{{- if $worker.replicas }}
{{- if has "Ascend910" ($worker.chipNames | default list) }}
{{- $hasWholeCards := and $worker.schedulerName (eq (mod $worker.chips 2) 0) }}
{{- if not (or $hasWholeCards $worker.independentDies (eq (int $worker.chips) (int $worker.chipsInNode))) }}
{{- fail (printf "The pods of workers.%s could get dies of two cards, which the driver refuses. Set schedulerName for Volcano with an even number of chips, or chips to chipsInNode, or independentDies. See docs/kubernetes.md." $family) }}
{{- end }}
{{- end }}
{{- $mounts := $worker.mountDriver | default false | ternary $driver list }}
{{- $mounts = concat $mounts ($worker.mountUnifiedBus | default false | ternary $.Values.unifiedBusPaths list) }}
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
        {{- range $name, $value := omit ($worker.podLabels | default dict) "npuq/worker" "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" }}
        {{ $name | quote }}: {{ $value | quote }}
        {{- end }}
      annotations: {{ $worker.podAnnotations | default dict | toJson }}
    spec:
      {{- include "npuq.pod" $own | nindent 6 }}
      # SIGTERM lets running jobs finish. Those that outlast this run again elsewhere.
      terminationGracePeriodSeconds: 660
      nodeSelector: {{ $worker.nodeSelector | default dict | toJson }}
      {{- with $worker.chipNames }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # Older device plugins write only the second label.
              {{- range $label := list "huawei.com/npu.chip.name" "node.kubernetes.io/npu.chip.name" }}
              - matchExpressions: [{key: {{ $label }}, operator: In, values: {{ $worker.chipNames | toJson }}}]
              {{- end }}
      {{- end }}
      {{- with $worker.schedulerName }}
      schedulerName: {{ . | quote }}
      {{- end }}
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
            exec: {command: [/opt/worker/bin/python, -c, {{ $isFresh | quote }}, "60"]}
            timeoutSeconds: 5
          # With slack, since the file also ages while Redis is down.
          livenessProbe:
            exec: {command: [/opt/worker/bin/python, -c, {{ $isFresh | quote }}, "900"]}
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
            {{- range $index, $path := $mounts }}
            - {name: host{{ $index }}, mountPath: {{ $path | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: cache, emptyDir: {}}
        {{- range $index, $path := $mounts }}
        - {name: host{{ $index }}, hostPath: {path: {{ $path | quote }}}}
        {{- end }}
{{- end }}
{{- end }}
