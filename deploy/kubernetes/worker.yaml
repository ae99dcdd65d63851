# Workers keep nothing on disk. docs/operations.md lists the secrets to create first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate-gate
spec:
  replicas: 2
  selector:
    matchLabels: {app: callgate-gate}
  template:
    metadata:
      labels: {app: callgate-gate}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9780"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gate
          image: callgate:0.1.0
          command: [callgate, worker, --role=gate, --metrics-host=0.0.0.0, --metrics-port=9780]
          env:
            - {name: CALLGATE_CREDENTIALS, value: /etc/callgate/gate/gate.json}
          envFrom:
            - secretRef: {name: callgate-kafka-gate}
          ports:
            - {name: metrics, containerPort: 9780}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: a long catch-up is not ready, and a restart would only begin it again.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/callgate/gate, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: callgate-gate, defaultMode: 0440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate-followers
spec:
  replicas: 2
  selector:
    matchLabels: {app: callgate-followers}
  template:
    metadata:
      labels: {app: callgate-followers}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9780"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: followers
          image: callgate:0.1.0
          command: [callgate, worker, --role=correlator, --role=assurance, --metrics-host=0.0.0.0, --metrics-port=9780]
          env:
            - {name: CALLGATE_CREDENTIALS, value: /etc/callgate/gate/gate.json}
          envFrom:
            - secretRef: {name: callgate-kafka-followers}
          ports:
            - {name: metrics, containerPort: 9780}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: a long catch-up is not ready, and a restart would only begin it again.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/callgate/gate, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: callgate-gate, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callgate-gate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: callgate-gate}
