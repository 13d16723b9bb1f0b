# Prometheus's rules for a pool that is scraped as the job `npuq`. Every service gives the same figures, hence `max`.
groups:
  - name: npuq
    rules:
      - alert: NpuqDown
        expr: max(up{job="npuq"}) == 0 or absent(up{job="npuq"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The service or its Redis does not answer, or the scraper's token has expired."}
      - alert: NpuqQueueStalled
        expr: max(npuq_jobs{state="queued"}) > 0 and sum(increase(npuq_device_busy_seconds_total[5m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Jobs wait, and no device is working. `npuq workers` says why."}
      - alert: NpuqDeviceOut
        expr: max by (kind, state) (npuq_devices{state=~"quarantined|unavailable|offline"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} {{ $labels.kind }} devices are {{ $labels.state }}."}
      - alert: NpuqServiceErrors
        expr: max(increase(npuq_verdicts_total{verdict="service_error"}[30m])) >= 3
        labels: {severity: warning}
        annotations: {summary: "Jobs are failing through no fault of their own."}
      - alert: NpuqLeasesLost
        expr: max(increase(npuq_lost_leases_total[30m])) >= 3
        labels: {severity: warning}
        annotations: {summary: "Workers are dying, or losing touch with Redis."}
      - alert: NpuqLongWaits
        expr: histogram_quantile(0.9, max by (le) (rate(npuq_queue_wait_seconds_bucket[30m]))) > 900
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "One job in ten waits over 15 minutes for a device."}
