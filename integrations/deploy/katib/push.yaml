# The trial reports to Katib's DB manager itself, with no sidecar. Its image needs h2.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits-push
  namespace: kubeflow
spec:
  objective:
    type: minimize
    objectiveMetricName: val_loss  # logged as val/loss
    additionalMetricNames: [val_accuracy, train_loss]
  algorithm:
    algorithmName: random
  metricsCollectorSpec:
    collector: {kind: Push}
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
          spec:
            restartPolicy: Never
            containers:
              - name: training
                image: mlmetrics-digits  # yours, with train.py in its working directory
                command: [python, train.py, "--learning-rate=${trialParameters.learningRate}"]
                env:
                  - {name: MLMETRICS_JOB, value: digits-push}
                  - {name: MLMETRICS_SINKS, value: katib-push}
