# A training Job whose pods all continue one run. Apply it in your team's namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: digits
spec:
  backoffLimit: 2
  # A replacement starts once the old pod has gone, so two pods never report the run at once.
  podReplacementPolicy: Failed
  # A pre-emption does not use up a retry.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels:
        team: vision
        sidecar.istio.io/inject: "false"  # With Istio's sidecar, a Job never ends.
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: training
          image: mlmetrics-digits:0.3.0  # from ../../Dockerfile
          command: [python, train.py]
          args: [--epoch-seconds=10]
          env:
            - name: JOB_NAME
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
            - name: JOB_UID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
            - name: TEAM
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['team']"}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: MLMETRICS_JOB, value: digits}
            # The same in every pod of this Job, and different in a later Job of the same name.
            - {name: MLMETRICS_RUN_ID, value: $(JOB_NAME)-$(JOB_UID)}
            - {name: MLMETRICS_LABELS, value: "team=$(TEAM),namespace=$(NAMESPACE)"}
            - {name: MLMETRICS_PUSHGATEWAY, value: "http://pushgateway.mlmetrics:9091"}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
