# Three nodes. They need the Secret "tercet"; see docs/install.md.
apiVersion: v1
kind: Service
metadata:
  name: tercet
  labels: &labels
    app.kubernetes.io/name: tercet
spec:
  selector: *labels
  ports:
    - {name: amqp, port: 5672}
    - {name: http, port: 15672}
---
apiVersion: v1
kind: Service
metadata:
  name: tercet-peers
  labels: &labels
    app.kubernetes.io/name: tercet
spec:
  clusterIP: None
  # A node is ready only once it has found the others, so they must have names before that.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: peers, port: 25672}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tercet
  labels: &labels
    app.kubernetes.io/name: tercet
spec:
  # A queue has three replicas, however many nodes there are.
  maxUnavailable: 1
  selector:
    matchLabels: *labels
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tercet
  labels: &labels
    app.kubernetes.io/name: tercet
spec:
  replicas: 3
  serviceName: tercet-peers
  # In order, the first would wait for ever for a majority. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  # Time for a restarted node to catch up before the next one stops.
  minReadySeconds: 15
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # They would be variables whose names start with TERCET_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # Two replicas on one machine would fail together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: *labels
      containers:
        - name: tercet
          image: tercet:0.2.0
          env:
            - name: TERCET_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: TERCET_PEER_LISTEN, value: "0.0.0.0:25672"}
            - {name: TERCET_PEER_ADVERTISE, value: "$(TERCET_NAME).tercet-peers:25672"}
            - {name: TERCET_AMQP_ADVERTISE, value: "$(TERCET_NAME).tercet-peers:5672"}
            # These three found the cluster. Further pods are not among their own seeds, so they join.
            - name: TERCET_SEEDS
              value: tercet-0.tercet-peers:25672,tercet-1.tercet-peers:25672,tercet-2.tercet-peers:25672
            - {name: TERCET_SECRET_FILE, value: /run/secrets/tercet/secret}
            - {name: TERCET_USER, value: admin}
            - {name: TERCET_PASSWORD_FILE, value: /run/secrets/tercet/password}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: peers, containerPort: 25672}
          # Alive says nothing of the other nodes: a restart would not bring a majority back.
          startupProbe:
            httpGet: {path: /api/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /api/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /api/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # Publishers are blocked at 60% of this.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/tercet}
            - {name: secrets, mountPath: /run/secrets/tercet, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: tercet, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
