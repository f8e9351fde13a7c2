apiVersion: v1
kind: Service
metadata:
  name: capgate
  labels: {app.kubernetes.io/name: capgate}
spec:
  selector: {app.kubernetes.io/name: capgate}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
