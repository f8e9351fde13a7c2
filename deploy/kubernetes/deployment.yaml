apiVersion: apps/v1
kind: Deployment
metadata:
  name: capgate
spec:
  # No `replicas`: the autoscaler owns the number, and applying this file would reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: capgate}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: capgate}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add CAPGATE_* variables for the Service, among capgate's own settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: capgate}
      containers:
        - name: capgate
          image: capgate
          envFrom:
            - configMapRef: {name: capgate}
            - secretRef: {name: capgate}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # The port opens after migrations, which get five minutes.
          startupProbe:
            grpc: {port: 50051, service: liveness}
            periodSeconds: 2
            failureThreshold: 150
          # Stays up without the database, since a restart would not bring that back.
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
          # A replica is one process and uses about one core at most.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
