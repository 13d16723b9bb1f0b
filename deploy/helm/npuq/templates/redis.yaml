{{- if not .Values.redis.urlSecret }}
{{- $own := dict "root" . "part" "redis" }}
{{- $name := include "npuq.name" $own }}
{{- $earlier := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace $name) | b64dec }}
{{- $password := $earlier | default (randAlphaNum 40) }}
apiVersion: v1
kind: Secret
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
data:
  password: {{ $password | b64enc }}
  url: {{ printf "redis://:%s@%s:6379/0" $password $name | b64enc }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "npuq.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "npuq.selector" $own | nindent 8 }}
    spec:
      {{- include "npuq.pod" $own | nindent 6 }}
      securityContext: {fsGroup: 999}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          # On its input, so that the password is on no command line. deploy/redis/redis.conf gives the reasons.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass $REDISCLI_AUTH
              maxmemory {{ .Values.redis.maxmemory }}
              maxmemory-policy noeviction
              appendonly yes
              appendfsync always
              save ""
              dir /data
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
          resources: {{ .Values.redis.resources | toJson }}
          securityContext:
            {{- include "npuq.confinement" . | nindent 12 }}
            runAsNonRoot: true
            runAsUser: 999
            runAsGroup: 999
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.redis.storage | quote }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "npuq.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "npuq.selector" $own | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
{{- end }}
