# Put it behind an ingress that ends TLS, and set CALLGATE_URL to that address.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: callgate-serve
spec:
  replicas: 1
  selector:
    matchLabels: {app: callgate-serve}
  template:
    metadata:
      labels: {app: callgate-serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: callgate:0.1.0
          command: [callgate, serve, --host, 0.0.0.0, --port, "8780", --no-links]
          env:
            - {name: CALLGATE_CREDENTIALS, value: /var/lib/callgate/admin.json}
            - {name: CALLGATE_URL, value: "https://callgate.example.com"}
          envFrom:
            - secretRef: {name: callgate-kafka-serve}
          ports:
            - {name: http, containerPort: 8780}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # It keeps its index beside its credentials, and builds it again from the ledger.
            - {name: state, mountPath: /var/lib/callgate}
            - {name: credentials, mountPath: /var/lib/callgate/admin.json, subPath: admin.json, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: callgate-admin, defaultMode: 0440}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: callgate
spec:
  selector: {app: callgate-serve}
  ports:
    - {name: http, port: 8780, targetPort: http}
