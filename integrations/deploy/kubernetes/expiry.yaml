# A gateway never drops a run by itself. Prometheus keeps what it has scraped.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pushgateway-expiry
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels:
            sidecar.istio.io/inject: "false"  # With Istio's sidecar, a Job never ends.
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: clean
              image: mlmetrics:0.3.0
              command:
                - mlmetrics
                - clean
                - http://pushgateway:9091
                - --older-than=6h
                # A longer sweep may yet ask the gateway for its best trial.
                - --keep-best
                # Longer than a pre-empted run waits to resume: its summaries may be only here.
                - --retry-grace=2w
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
