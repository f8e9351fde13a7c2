# The same replicas, ending TLS themselves. The Secret capgate-tls holds tls.crt, tls.key and
# ca.crt. The certificate names the Service, and also localhost for the probe and for operators.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capgate
resources:
  - ../kubernetes
configMapGenerator:
  - name: capgate
    behavior: merge
    literals:
      - CAPGATE_ALLOW_PLAINTEXT=false
      - CAPGATE_TLS_CERT_FILE=/etc/capgate/tls/tls.crt
      - CAPGATE_TLS_KEY_FILE=/etc/capgate/tls/tls.key
      # For `capgate health`.
      - CAPGATE_ADDRESS=localhost:50051
      - CAPGATE_CLIENT_CA_FILE=/etc/capgate/tls/ca.crt
patches:
  - path: deployment.yaml
