apiVersion: apps/v1
kind: Deployment
metadata:
  name: pushgateway
spec:
  # Gateways share nothing, so a second one would hold other copies of the same runs.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: pushgateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pushgateway}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pushgateway
          image: quay.io/prometheus/pushgateway:v1.11.1
          args:
            # Otherwise each push checks every stored series. Let nothing but mlmetrics push here.
            - --push.disable-consistency-check
            # Ended runs do not push again, so a restart would lose them.
            - --persistence.file=/data/pushgateway
            - --persistence.interval=1m
          ports:
            - {name: http, containerPort: 9091}
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: pushgateway}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pushgateway
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: pushgateway
  labels: {app.kubernetes.io/name: pushgateway}
spec:
  selector: {app.kubernetes.io/name: pushgateway}
  ports:
    - {name: http, port: 9091, targetPort: http}
