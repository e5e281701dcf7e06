# For Kubeflow Trainer 2. The runtime holds what a team's TrainJobs share. Apply both in its namespace.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: mlmetrics
spec:
  mlPolicy:
    numNodes: 1
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              podReplacementPolicy: Failed
              template:
                metadata:
                  labels:
                    team: vision
                    sidecar.istio.io/inject: "false"
                spec:
                  restartPolicy: Never
                  securityContext:
                    runAsNonRoot: true
                    runAsUser: 65532
                    seccompProfile: {type: RuntimeDefault}
                  containers:
                    - name: node
                      image: mlmetrics-digits:0.3.0  # from ../../Dockerfile
                      env:
                        # The JobSet has the TrainJob's name, and outlasts its Jobs and pods.
                        - name: TRAINJOB
                          valueFrom:
                            fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/jobset-name']"}
                        - name: TEAM
                          valueFrom:
                            fieldRef: {fieldPath: "metadata.labels['team']"}
                        - name: NAMESPACE
                          valueFrom:
                            fieldRef: {fieldPath: metadata.namespace}
                        - {name: MLMETRICS_RUN_ID, value: $(NAMESPACE).$(TRAINJOB)}
                        - {name: MLMETRICS_LABELS, value: "team=$(TEAM),namespace=$(NAMESPACE)"}
                        - {name: MLMETRICS_PUSHGATEWAY, value: "http://pushgateway.mlmetrics:9091"}
                      resources:
                        requests: {cpu: 500m, memory: 256Mi}
                        limits: {memory: 512Mi}
                      securityContext:
                        allowPrivilegeEscalation: false
                        capabilities: {drop: [ALL]}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: digits-1  # A later TrainJob of this name would continue the same run.
spec:
  runtimeRef: {kind: TrainingRuntime, name: mlmetrics}
  trainer:
    command: [python, train.py]
    args: [--epoch-seconds=10]
    env:
      - {name: MLMETRICS_JOB, value: digits}
      # With Trainer's TrainJobStatus feature gate, this shows the metrics in the status too:
      # - {name: MLMETRICS_SINKS, value: trainjob}
