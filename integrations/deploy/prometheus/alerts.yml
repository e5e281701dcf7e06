# Alerts on training runs. Check changes with: promtool test rules alerts_test.yml
# Then bring the Kubernetes kit up to date: sh ../kubernetes/generate-rules.sh
#
# A run may arrive both by a scrape and by remote write, so everything is aggregated by job and run.
# A written series leaves instant queries after five minutes, hence last_over_time.
groups:
  - name: mlmetrics
    rules:
      # The heartbeat of each copy of a run, unless a newer attempt has reported anywhere.
      - record: copy:mlmetrics_heartbeat_time_seconds:newest
        expr: |
          last_over_time(mlmetrics_run_heartbeat_time_seconds[1h])
          unless (
            last_over_time(mlmetrics_run_attempt_order[1h])
            < on (job, run) group_left () max by (job, run) (
              max_over_time(mlmetrics_run_attempt_order[2h])
              or max_over_time(mlmetrics_copy_run_attempt_order[2h])
            )
          )

      - record: run:mlmetrics_heartbeat_time_seconds:max
        expr: max by (job, run) (copy:mlmetrics_heartbeat_time_seconds:newest)

      # 1 unless a copy of the run that is up to date says that it has ended.
      - record: run:mlmetrics_running:min
        expr: |
          min by (job, run) (
            last_over_time(mlmetrics_run_state{state="running"}[1h])
            and ignoring (state) (
              copy:mlmetrics_heartbeat_time_seconds:newest
              > on (job, run) group_left () run:mlmetrics_heartbeat_time_seconds:max - 120
            )
          )

      # The silence of a run that has missed three heartbeats. Two minutes are allowed for a scrape.
      # The scrape sink's series end with the process, well or not, so they count only while they
      # are scraped. Those that were written or pushed always count.
      - record: run:mlmetrics_lost_seconds:max
        expr: |
          (
            time() - run:mlmetrics_heartbeat_time_seconds:max
            > 3 * max by (job, run) (last_over_time(mlmetrics_run_heartbeat_interval_seconds[1h])) + 120
          )
          and run:mlmetrics_running:min == 1
          and on (job, run) (
            last_over_time(mlmetrics_run_heartbeat_time_seconds[2m])
            or last_over_time(mlmetrics_run_heartbeat_time_seconds{via!=""}[1h])
            or last_over_time(push_time_seconds{run!=""}[1h])
          )

      # Each set of labels that a run has had, with the last heartbeat that came with it.
      - record: labels:mlmetrics_heartbeat_time_seconds:max
        expr: |
          max without (instance, via, schema, stop_reason) (
            mlmetrics_run_info * on (job, run, instance, via) group_left ()
            max by (job, run, instance, via) (mlmetrics_run_heartbeat_time_seconds)
          )

      # One series a run, with its newest labels. Alerts take theirs from here.
      - record: run:mlmetrics_labels:group
        expr: |
          group without () (
            topk by (job, run) (1, last_over_time(labels:mlmetrics_heartbeat_time_seconds:max[1h]))
            or on (job, run) run:mlmetrics_heartbeat_time_seconds:max
          )

      # A gateway keeps a lost run until it is cleaned, so the alert ends after an hour.
      - alert: TrainingRunLost
        expr: |
          run:mlmetrics_labels:group * on (job, run) group_left ()
          (run:mlmetrics_lost_seconds:max < 3600)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Run {{ $labels.run }} of {{ $labels.job }} has gone silent without ending."
          description: "Its process was killed, or cannot reach its sink."

      # 20 minutes and `for` make 30, which must be more than your training goes without logging.
      - alert: TrainingRunStalled
        expr: |
          run:mlmetrics_labels:group * on (job, run) group_left () (
            time() - (
              max by (job, run) (mlmetrics_timestamp_seconds{metric!~"system/.*"})
              or max by (job, run) (mlmetrics_run_start_time_seconds)
            ) > 20 * 60
            and run:mlmetrics_running:min == 1
            unless run:mlmetrics_lost_seconds:max
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Run {{ $labels.run }} of {{ $labels.job }} has logged nothing for 30 minutes."
          description: "Its process is alive. Look for a hung data loader or collective."

      # Only NaN differs from itself. VictoriaMetrics drops it, which leaves a step without a value.
      # With an alert for each metric, PromQL copies only the labels that are named: add yours.
      - alert: TrainingRunDiverged
        expr: |
          group by (job, run, metric) (
            (
              mlmetrics_value{metric=~"(?i).*loss.*"} != mlmetrics_value
              or abs(mlmetrics_value{metric=~"(?i).*loss.*"}) > 1e308
              or (
                timestamp(mlmetrics_step{metric=~"(?i).*loss.*"})
                unless timestamp(mlmetrics_value) >= timestamp(mlmetrics_step)
              )
            )
            and on (job, run, instance, via) copy:mlmetrics_heartbeat_time_seconds:newest
          )
          * on (job, run) group_left (team, namespace) run:mlmetrics_labels:group
          and on (job, run) time() - run:mlmetrics_heartbeat_time_seconds:max < 5 * 60
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.metric }} of run {{ $labels.run }} of {{ $labels.job }} is not finite."
          description: "The stop rule Diverged ends such a run by itself."

      # Only the copy that reported last counts, so the alert ends when the run starts again.
      - alert: TrainingRunFailed
        expr: |
          run:mlmetrics_labels:group and on (job, run) (
            last_over_time(mlmetrics_run_state{state="failed"}[1h]) == 1
            and ignoring (state) (
              copy:mlmetrics_heartbeat_time_seconds:newest > time() - 3600
              > on (job, run) group_left () run:mlmetrics_heartbeat_time_seconds:max - 1
            )
          )
        labels:
          severity: warning
          error: ""  # Too long for a label, which receivers put in titles.
        annotations:
          summary: "Run {{ $labels.run }} of {{ $labels.job }} has failed."
          description: '{{ or $labels.error "It recorded no error. See its output." }}'

      # What the run's own detectors or alert() raised in the last hour, the latest of each kind.
      # A stall counts while it lasts. A loss that is not finite has its own alert, above.
      - alert: TrainingRunAlert
        expr: |
          max by (job, run, kind, level, message) (
            topk by (job, run, kind) (1, last_over_time(mlmetrics_alert_time_seconds[1h]))
          )
          * on (job, run) group_left (team, namespace) run:mlmetrics_labels:group
          and on (job, run, kind, level) (
            last_over_time(mlmetrics_alert_time_seconds{kind!~"stall|diverged", level!="info"}[1h])
            > time() - 3600
            or (
              last_over_time(mlmetrics_alert_time_seconds{kind="diverged"}[1h]) > time() - 3600
              and on (job, run, kind) last_over_time(mlmetrics_alert_value[1h])
            )
            or (
              mlmetrics_alert_time_seconds{kind="stall"}
              and on (job, run) mlmetrics_run_stalled == 1
              and on (job, run) run:mlmetrics_running:min == 1
              unless on (job, run) run:mlmetrics_lost_seconds:max
            )
          )
        labels:
          severity: warning
          message: ""
        annotations:
          summary: "Run {{ $labels.run }} of {{ $labels.job }} has raised an alert: {{ $labels.kind }}."
          description: "{{ $labels.message }}"
