# One job. Put your config in the ConfigMap, and your image in the StatefulSet.
apiVersion: v1
kind: ConfigMap
metadata:
  name: anabranch
data:
  job.yaml: |
    name: shop
    state: /var/lib/anabranch/state
    memory-limit: 256mb
    http.address: 0.0.0.0:9464
    source:
      type: kafka
      topic-pattern: shop\.public\..*
      format: debezium-json
      properties.bootstrap.servers: kafka:9092
    tables:
      "*": {}
    sinks:
      lake:
        type: hudi
        path: s3://lake/shop/${table}
---
apiVersion: v1
kind: Service
metadata:
  name: anabranch
  labels: {app.kubernetes.io/name: anabranch}
spec:
  clusterIP: None
  # Metrics matter most while a sink is down, and the pod is then not ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: anabranch}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
# Unlike a Deployment, it stops the old pod before it starts the new one, which the lease would refuse.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: anabranch
spec:
  serviceName: anabranch
  replicas: 1
  # Otherwise a pod that is not ready holds up the update that would fix it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: anabranch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: anabranch}
    spec:
      # After SIGTERM, sinks have 2 minutes to commit.
      terminationGracePeriodSeconds: 150
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: anabranch
          image: anabranch:0.1.0
          args: [run, /etc/anabranch/job.yaml]
          env:
            - {name: ANABRANCH_LOG_FORMAT, value: json}
          envFrom:
            # AWS_ACCESS_KEY_ID, and whatever the config names in ${env:NAME}.
            - secretRef: {name: anabranch, optional: true}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 320Mi}
            limits: {memory: 320Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/anabranch, readOnly: true}
            - {name: state, mountPath: /var/lib/anabranch}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: anabranch}}
        - {name: temporary, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
