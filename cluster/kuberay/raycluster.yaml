# A standing cluster whose GPU workers scale from zero. Apply storage.yaml first; see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rllib-ext
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # the operator makes a random token, in a Secret named after the cluster
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # drivers only, no trials
    template:
      spec:
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        containers:
          - name: ray-head
            image: &image rllib-ext:0.1.0-cuda # prefix the registry that you pushed it to
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: &mounts
              - {name: results, mountPath: /results}
        volumes: &volumes
          - {name: results, persistentVolumeClaim: {claimName: rllib-ext-results}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              securityContext: *container-security
              resources:
                requests: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts
          volumes: *volumes
