apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: capgate
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: capgate}
  minReplicas: 2
  # PostgreSQL must accept this many pools of CAPGATE_DATABASE_POOL_SIZE, and one for a rollout.
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: capgate
spec:
  maxUnavailable: 1
  # While the database is down no pod is ready, which must not block draining a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: capgate}
