# Prometheus alert rules for Anabranch. The thresholds suit a job that commits at least once a minute.
groups:
  - name: anabranch
    rules:
      - alert: AnabranchJobDown
        expr: up == 0 and on (job, instance) max_over_time(anabranch_job_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The job on {{ $labels.instance }} does not answer."
          description: "`anabranch status` gives its last errors, and the log that a database keeps for it meanwhile."

      - alert: AnabranchJobNotStarted
        expr: anabranch_started == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The job on {{ $labels.instance }} runs no table."
          description: "It waits for its source, its state or its group. The job's page gives the cause."

      - alert: AnabranchTableFailed
        expr: anabranch_table_state{state="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Sink {{ $labels.sink }}, table {{ $labels.table }} has stopped for good."
          description: "The job's page and `anabranch status` give the cause. Fix it, and restart the job."

      - alert: AnabranchTableDegraded
        expr: anabranch_table_state{state="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }}, table {{ $labels.table }} is written, but work beside that fails, such as its sync to the metastore."
          description: "Queries by the table's name may lack new partitions and columns. The job's page and `anabranch status` give the cause."

      - alert: AnabranchSinkUnavailable
        expr: max by (job, instance, sink) (anabranch_table_state{state=~"starting|retrying"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }}, or its source, cannot be reached."
          description: "The job retries by itself, and the other sinks go on."

      - alert: AnabranchSinkBehind
        expr: max by (job, instance, sink) (anabranch_lag_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind."

      - alert: AnabranchHeadroomLow
        expr: anabranch_headroom_seconds < anabranch_lag_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The source may drop what sink {{ $labels.sink }}, table {{ $labels.table }} lacks in {{ $value | humanizeDuration }}."
          description: "Raise the topic's retention or the table's history until the sink has caught up."

      - alert: AnabranchRetainedLogLarge
        expr: anabranch_retained_log_bytes > 10 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The database keeps {{ $value | humanize1024 }}B of log for the job on {{ $labels.instance }}."
          description: "This fills the database's disk. Either the job does not keep up, or a transaction has long been open."

      - alert: AnabranchRetainedLogHeadroomLow
        expr: anabranch_retained_log_headroom_bytes < anabranch_retained_log_bytes
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The database may drop the log that the job on {{ $labels.instance }} needs after {{ $value | humanize1024 }}B more."
          description: "Raise `max_slot_wal_keep_size` until the job has caught up, or it will need `run --resync`."

      - alert: AnabranchJournalFilling
        expr: anabranch_journal_bytes / anabranch_journal_limit_bytes > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The journal of the job on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: "A sink is behind or has stopped. At `journal.max-size` it loses its place, and takes a new snapshot."

      - alert: AnabranchWritesFailing
        expr: >
          sum by (job, instance, sink) (rate(anabranch_changes_failed_total[10m]))
          > 0.05 * sum by (job, instance, sink) (rate(anabranch_changes_written_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the writes to sink {{ $labels.sink }} fail."

      - alert: AnabranchDeadLetters
        expr: increase(anabranch_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records were set aside for sink {{ $labels.sink }}, table {{ $labels.table }}."
          description: "`anabranch dead-letters list` shows them."
