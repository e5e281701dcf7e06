# Katib reads the trial's standard output.
# Needs Katib 0.18 or later. See docs/operations/katib.md for the namespace to apply it in.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits-stdout
spec:
  objective:
    type: minimize
    objectiveMetricName: val_loss  # logged as val/loss
    additionalMetricNames: [val_accuracy, train_loss]
  algorithm:
    algorithmName: random
  earlyStopping:
    algorithmName: medianstop
    algorithmSettings:
      - {name: start_step, value: "4"}  # counts reports: here, epochs
  metricsCollectorSpec:
    collector: {kind: StdOut}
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
                  - {name: MLMETRICS_JOB, value: digits-stdout}
                  - {name: MLMETRICS_SINKS, value: katib}
                resources:
                  requests: {cpu: 500m, memory: 256Mi}
                  limits: {memory: 512Mi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
