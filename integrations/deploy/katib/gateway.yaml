# The trial pushes to a Pushgateway, and a sidecar passes each new last and best value on to Katib.
# The sidecar needs mlmetrics and h2; the trial needs no access to Katib.
# Needs Katib 0.18 or later. See docs/operations/katib.md for the namespace to apply it in.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits-gateway
spec:
  objective:
    type: minimize
    objectiveMetricName: val_loss  # logged as val/loss
    additionalMetricNames: [val_accuracy, train_loss]
  algorithm:
    algorithmName: random
  metricsCollectorSpec:
    collector:
      kind: Custom
      customCollector:
        name: mlmetrics-collector
        image: mlmetrics:0.3.0
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        command:
          - mlmetrics
          - export
          - http://pushgateway.mlmetrics:9091
          - --job=digits-gateway
          - --run=$(KATIB_TRIAL_NAME)
          - --to=katib-push
          - --until-end
        env:
          # Katib sets this in the training container only.
          - name: KATIB_TRIAL_NAME
            valueFrom:
              fieldRef:
                fieldPath: metadata.labels['katib.kubeflow.org/trial']
  parallelTrialCount: 3
  maxTrialCount: 12
  maxFailedTrialCount: 3
  parameters:
    - name: learning_rate
      parameterType: double
      feasibleSpace: {min: "0.0001", max: "0.1"}
  trialTemplate:
    primaryContainerName: training
    trialParameters:
      - name: learningRate
        reference: learning_rate
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        backoffLimit: 2
        # The sidecar of a trial that dies before its first push would wait for ever.
        activeDeadlineSeconds: 3600
        template:
          metadata:
            labels:
              sidecar.istio.io/inject: "false"  # With Istio's sidecar, a trial never ends.
          spec:
            restartPolicy: Never
            securityContext:
              runAsNonRoot: true
              runAsUser: 65532
              seccompProfile: {type: RuntimeDefault}
            containers:
              - name: training
                image: mlmetrics-digits:0.3.0  # from ../Dockerfile
                command: [python, train.py, "--learning-rate=${trialParameters.learningRate}"]
                args: [--epoch-seconds=10]
                env:
                  - {name: MLMETRICS_JOB, value: digits-gateway}
                  - {name: MLMETRICS_PUSHGATEWAY, value: "http://pushgateway.mlmetrics:9091"}
                resources:
                  requests: {cpu: 500m, memory: 256Mi}
                  limits: {memory: 512Mi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
