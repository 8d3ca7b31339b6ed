# An example that has not been run on a cluster. The image is the Dockerfile's, with your schedule in it.
# The schedule names its servers as ${file:/run/secrets/warmer/redis-url} and ${file:/run/secrets/warmer/db-url}.
#
# To deploy: apply this file, run `kubectl wait --for=condition=complete --timeout=15m job/warmer-gate-v2`, and then
# roll out the apps. Each version has Deployments of its own. Delete the old version's last.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: warmer-worker-v2}
    spec:
      replicas: 2
      selector: {matchLabels: {app: warmer-worker, version: v2}}
      template:
        metadata: {labels: {app: warmer-worker, version: v2}}
        spec:
          volumes: &volumes
            - {name: secrets, secret: {secretName: warmer}}
          containers:
            - &container
              name: warmer
              image: registry.example.com/shop-warmer:v2
              command: [warmer, worker, --log-format, json]
              volumeMounts:
                - {name: secrets, mountPath: /run/secrets/warmer, readOnly: true}
              securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false}
              livenessProbe:
                exec: {command: [warmer, health, --self]}
                initialDelaySeconds: 30
                periodSeconds: 15
                timeoutSeconds: 10

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: warmer-beat-v2}
    spec:
      replicas: 2
      selector: {matchLabels: {app: warmer-beat, version: v2}}
      template:
        metadata: {labels: {app: warmer-beat, version: v2}}
        spec:
          volumes: *volumes
          containers:
            - <<: *container
              command: [warmer, beat, --log-format, json]

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: warmer-gate-v2}
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          volumes: *volumes
          containers:
            - <<: *container
              command: [warmer, wait, --fresh, 95%, --timeout, 10m]
              livenessProbe: null
