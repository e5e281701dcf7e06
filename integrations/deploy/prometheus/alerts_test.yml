# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy run raises nothing
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x60
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x60
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x60
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r"}'
        values: 0x60
      - series: 'mlmetrics_timestamp_seconds{job="j",run="r",metric="loss"}'
        values: 0+60x60
      - series: 'mlmetrics_value{job="j",run="r",metric="loss"}'
        values: 0.5x60
    alert_rule_test:
      - {eval_time: 50m, alertname: TrainingRunLost, exp_alerts: []}
      - {eval_time: 50m, alertname: TrainingRunStalled, exp_alerts: []}
      - {eval_time: 50m, alertname: TrainingRunDiverged, exp_alerts: []}

  - name: a run killed after 10 minutes is lost, once, for an hour, and not stalled
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x90
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x10 600x79
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x90
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r"}'
        values: 0x90
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x10
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x10
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x10
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x10
    alert_rule_test:
      - {eval_time: 12m, alertname: TrainingRunLost, exp_alerts: []}
      - eval_time: 15m
        alertname: TrainingRunLost
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has gone silent without ending.
              description: Its process was killed, or cannot reach its sink.
      - {eval_time: 45m, alertname: TrainingRunStalled, exp_alerts: []}
      - {eval_time: 75m, alertname: TrainingRunLost, exp_alerts: []}

  - name: a written run stays lost after its series have left instant queries
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x10
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x10
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x10
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x10
    alert_rule_test:
      - eval_time: 40m
        alertname: TrainingRunLost
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has gone silent without ending.
              description: Its process was killed, or cannot reach its sink.

  - name: a run whose end reached only one of its sinks is not lost
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x9 0x30
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x10 600x29
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x40
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r"}'
        values: 0x40
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x10
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x9 610
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x10
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x10
    alert_rule_test:
      - {eval_time: 30m, alertname: TrainingRunLost, exp_alerts: []}

  # An export serves the second host's directory, and outlives the run.
  - name: a run that resumed on another host can be lost again
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="running"}'
        values: 1x4 0
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: 0+60x5
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",instance="a"}'
        values: 15x5
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",instance="a"}'
        values: 0x5
      - series: 'mlmetrics_run_state{job="j",run="r",instance="b",state="running"}'
        values: _x10 1x20
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="b"}'
        values: _x10 600+60x10 1200x9
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",instance="b"}'
        values: _x10 15x20
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",instance="b"}'
        values: _x10 0x20
    alert_rule_test:
      - eval_time: 30m
        alertname: TrainingRunLost
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has gone silent without ending.
              description: Its process was killed, or cannot reach its sink.

  - name: a live run that logs only system metrics is stalled
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x60
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x60
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x60
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x60
      - series: 'mlmetrics_timestamp_seconds{job="j",run="r",via="remote-write",metric="loss"}'
        values: 0+60x5 300x54
      - series: 'mlmetrics_timestamp_seconds{job="j",run="r",via="remote-write",metric="system/cpu_percent"}'
        values: 0+60x60
    alert_rule_test:
      - {eval_time: 30m, alertname: TrainingRunStalled, exp_alerts: []}
      - eval_time: 40m
        alertname: TrainingRunStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has logged nothing for 30 minutes.
              description: Its process is alive. Look for a hung data loader or collective.
      - {eval_time: 40m, alertname: TrainingRunLost, exp_alerts: []}

  - name: a live run that never logs is stalled
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x40
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x40
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x40
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r"}'
        values: 0x40
    alert_rule_test:
      - eval_time: 35m
        alertname: TrainingRunStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has logged nothing for 30 minutes.
              description: Its process is alive. Look for a hung data loader or collective.

  - name: a loss that is not finite is reported once, and not for good
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x4 0x30
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x5 300x29
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x35
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r"}'
        values: 0x35
      - series: 'mlmetrics_value{job="j",run="r",metric="train/loss"}'
        values: 1 1 NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN
      - series: 'mlmetrics_value{job="j",run="r",metric="val/loss"}'
        values: 1 1 Inf Inf Inf
      - series: 'mlmetrics_value{job="j",run="r",metric="val/precision"}'
        values: NaN NaN NaN NaN
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x4 0
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x5
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x5
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x5
      - series: 'mlmetrics_value{job="j",run="r",via="remote-write",metric="train/loss"}'
        values: 1 1 NaN NaN NaN NaN
    alert_rule_test:
      - {eval_time: 1m, alertname: TrainingRunDiverged, exp_alerts: []}
      - eval_time: 3m
        alertname: TrainingRunDiverged
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, metric: train/loss}
            exp_annotations:
              summary: train/loss of run r of j is not finite.
              description: The stop rule Diverged ends such a run by itself.
          - exp_labels: {severity: warning, job: j, run: r, metric: val/loss}
            exp_annotations:
              summary: val/loss of run r of j is not finite.
              description: The stop rule Diverged ends such a run by itself.
      - {eval_time: 15m, alertname: TrainingRunDiverged, exp_alerts: []}

  - name: alerts carry the run's labels, also once a written run has left instant queries
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_info{job="j",run="r",via="remote-write",schema="1",team="vision",namespace="ml",project="ocr"}'
        values: 1x40
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x40
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x40
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",via="remote-write"}'
        values: 15x40
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0x40
      - series: 'mlmetrics_value{job="j",run="r",via="remote-write",metric="loss"}'
        values: NaN
    alert_rule_test:
      - eval_time: 1m
        alertname: TrainingRunDiverged
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, metric: loss, team: vision, namespace: ml}
            exp_annotations:
              summary: loss of run r of j is not finite.
              description: The stop rule Diverged ends such a run by itself.
      - eval_time: 35m
        alertname: TrainingRunStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, team: vision, namespace: ml, project: ocr}
            exp_annotations:
              summary: Run r of j has logged nothing for 30 minutes.
              description: Its process is alive. Look for a hung data loader or collective.
      - eval_time: 90m
        alertname: TrainingRunLost
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, team: vision, namespace: ml, project: ocr}
            exp_annotations:
              summary: Run r of j has gone silent without ending.
              description: Its process was killed, or cannot reach its sink.

  - name: a failed run is reported once, with its error, for an hour, though one copy is behind
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_info{job="j",run="r",schema="1",team="vision",namespace="ml",project="ocr"}'
        values: 1x90
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x90
      - series: 'mlmetrics_run_state{job="j",run="r",state="failed"}'
        values: 0x90
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x4 240x85
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x90
      - series: 'mlmetrics_run_info{job="j",run="r",via="remote-write",schema="1",team="vision",namespace="ml",project="ocr"}'
        values: 1x4 stale
      - series: 'mlmetrics_run_info{job="j",run="r",via="remote-write",schema="1",team="vision",namespace="ml",project="ocr",error="ValueError: {{ no }}"}'
        values: _x5 1
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="running"}'
        values: 1x4 0
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="failed"}'
        values: 0x4 1
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: 0+60x5
    alert_rule_test:
      - {eval_time: 4m, alertname: TrainingRunFailed, exp_alerts: []}
      - eval_time: 5m
        alertname: TrainingRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, team: vision, namespace: ml, project: ocr}
            exp_annotations:
              summary: Run r of j has failed.
              description: "ValueError: {{ no }}"
      - eval_time: 60m
        alertname: TrainingRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, team: vision, namespace: ml, project: ocr}
            exp_annotations:
              summary: Run r of j has failed.
              description: "ValueError: {{ no }}"
      - {eval_time: 30m, alertname: TrainingRunLost, exp_alerts: []}
      - {eval_time: 66m, alertname: TrainingRunFailed, exp_alerts: []}

  - name: a failure that a gateway keeps is reported for an hour
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="failed"}'
        values: 1x90
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0x90
    alert_rule_test:
      - eval_time: 59m
        alertname: TrainingRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has failed.
              description: It recorded no error. See its output.
      - {eval_time: 61m, alertname: TrainingRunFailed, exp_alerts: []}

  - name: a failure is over when the run starts again on another host
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_info{job="j",run="r",instance="a",team="vision",error="OSError"}'
        values: 1x3
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="failed"}'
        values: 1x3
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: 0x3
      - series: 'mlmetrics_run_info{job="j",run="r",instance="b",team="vision"}'
        values: _x2 1x5
      - series: 'mlmetrics_run_state{job="j",run="r",instance="b",state="failed"}'
        values: _x2 0x5
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="b"}'
        values: _x2 120+60x5
    alert_rule_test:
      - eval_time: 1m
        alertname: TrainingRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, team: vision}
            exp_annotations:
              summary: Run r of j has failed.
              description: OSError
      - {eval_time: 2m, alertname: TrainingRunFailed, exp_alerts: []}

  - name: a run that exits after one scrape of its end raises nothing
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="running"}'
        values: 1x4 0 stale
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="failed"}'
        values: 0x5 stale
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: 0+60x5 stale
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",instance="a"}'
        values: 15x5 stale
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",instance="a"}'
        values: 0x5 stale
    promql_expr_test:
      - {eval_time: 90m, expr: 'count_over_time(ALERTS[90m])', exp_samples: []}

  - name: a run that exits before its end is scraped raises nothing
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="running"}'
        values: 1x5 stale
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: -10+60x5 stale
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",instance="a"}'
        values: 15x5 stale
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",instance="a"}'
        values: 0x5 stale
    promql_expr_test:
      - {eval_time: 90m, expr: 'count_over_time(ALERTS[90m])', exp_samples: []}

  - name: a run is lost when its gateway has gone
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="running"}'
        values: 1x5 stale
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: -10+60x5 stale
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r",instance="a"}'
        values: 15x5 stale
      - series: 'mlmetrics_run_start_time_seconds{job="j",run="r",instance="a"}'
        values: 0x5 stale
      - series: 'push_time_seconds{job="j",run="r",instance="a"}'
        values: 0+60x5 stale
    alert_rule_test:
      - eval_time: 15m
        alertname: TrainingRunLost
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has gone silent without ending.
              description: Its process was killed, or cannot reach its sink.

  - name: an attempt that fails after its replacement has reported raises nothing
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="failed"}'
        values: 0x2 1x30
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: 0+60x2 240x30
      - series: 'mlmetrics_run_attempt_order{job="j",run="r",instance="a"}'
        values: 1x33
      - series: 'mlmetrics_copy_run_attempt_order{job="j",run="r",attempt="2"}'
        values: _ _ 2x31
    promql_expr_test:
      - {eval_time: 30m, expr: 'count_over_time(ALERTS[30m])', exp_samples: []}

  - name: a newer attempt's failure counts, though an older one's clock is ahead
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",instance="a",state="failed"}'
        values: 0x10
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",instance="a"}'
        values: 60x10
      - series: 'mlmetrics_run_attempt_order{job="j",run="r",instance="a"}'
        values: 1x10
      - series: 'mlmetrics_run_state{job="j",run="r",via="remote-write",state="failed"}'
        values: "1"
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r",via="remote-write"}'
        values: "0"
      - series: 'mlmetrics_run_attempt_order{job="j",run="r",via="remote-write"}'
        values: "2"
    alert_rule_test:
      - eval_time: 10m
        alertname: TrainingRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r}
            exp_annotations:
              summary: Run r of j has failed.
              description: It recorded no error. See its output.

  - name: a run's own alerts fire with the latest message, a spike for an hour and a stall while it lasts
    interval: 1m
    input_series:
      - series: 'mlmetrics_run_state{job="j",run="r",state="running"}'
        values: 1x90
      - series: 'mlmetrics_run_heartbeat_time_seconds{job="j",run="r"}'
        values: 0+60x90
      - series: 'mlmetrics_run_heartbeat_interval_seconds{job="j",run="r"}'
        values: 15x90
      - series: 'mlmetrics_alert_time_seconds{job="j",run="r",kind="spike",level="warning",message="first"}'
        values: _x2 100x2 stale
      - series: 'mlmetrics_alert_time_seconds{job="j",run="r",kind="spike",level="warning",message="second"}'
        values: _x5 290x85
      - series: 'mlmetrics_alert_time_seconds{job="j",run="r",kind="user",level="info",message="fine"}'
        values: _x5 290x85
      - series: 'mlmetrics_alert_time_seconds{job="j",run="r",kind="diverged",level="error",message="NaN"}'
        values: _x5 290x85
      - series: 'mlmetrics_alert_time_seconds{job="j",run="r",kind="stall",level="warning",message="hung"}'
        values: _x5 200x85
      - series: 'mlmetrics_run_stalled{job="j",run="r"}'
        values: _x5 1x10 0x74
    alert_rule_test:
      - eval_time: 10m
        alertname: TrainingRunAlert
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, kind: spike, level: warning}
            exp_annotations:
              summary: "Run r of j has raised an alert: spike."
              description: second
          - exp_labels: {severity: warning, job: j, run: r, kind: stall, level: warning}
            exp_annotations:
              summary: "Run r of j has raised an alert: stall."
              description: hung
      - eval_time: 30m
        alertname: TrainingRunAlert
        exp_alerts:
          - exp_labels: {severity: warning, job: j, run: r, kind: spike, level: warning}
            exp_annotations:
              summary: "Run r of j has raised an alert: spike."
              description: second
      - {eval_time: 70m, alertname: TrainingRunAlert, exp_alerts: []}
