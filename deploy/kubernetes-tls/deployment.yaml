apiVersion: apps/v1
kind: Deployment
metadata:
  name: capgate
spec:
  template:
    spec:
      volumes:
        - name: tls
          secret: {secretName: capgate-tls}
      containers:
        - name: capgate
          volumeMounts:
            - {name: tls, mountPath: /etc/capgate/tls, readOnly: true}
          # Kubernetes' gRPC probes cannot speak TLS.
          startupProbe:
            grpc: null
            tcpSocket: {port: grpc}
          livenessProbe:
            grpc: null
            tcpSocket: {port: grpc}
          readinessProbe:
            grpc: null
            exec: {command: [capgate, health]}
            periodSeconds: 15 # Each check starts Python.
            timeoutSeconds: 10
            failureThreshold: 2
