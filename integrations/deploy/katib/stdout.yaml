# Katib reads the trial's standard output.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits-stdout
  namespace: kubeflow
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
          spec:
            restartPolicy: Never
            containers:
              - name: training
                image: mlmetrics-digits  # yours, with train.py in its working directory
                command: [python, train.py, "--learning-rate=${trialParameters.learningRate}"]
                env:
                  - {name: MLMETRICS_JOB, value: digits-stdout}
                  - {name: MLMETRICS_SINKS, value: katib}
