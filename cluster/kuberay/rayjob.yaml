# One study on a cluster of its own, removed afterwards. Apply storage.yaml first, and send the study:
#   kubectl create configmap rllib-ext-study --from-file=study.yaml --from-file=my_env.py
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rllib-ext-study
spec:
  # --gpus is the group's maxReplicas: at the start there are no GPUs to count.
  entrypoint: python -m rllib_ext sweep study.yaml --gpus 4 --out /results/study
  runtimeEnvYAML: |
    working_dir: local:///study
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "120"}
  backoffLimit: 2 # if the head is lost, a new cluster resumes from /results
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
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
                - {name: study, mountPath: /study, readOnly: true}
          volumes: &volumes
            - {name: results, persistentVolumeClaim: {claimName: rllib-ext-results}}
            - {name: study, configMap: {name: rllib-ext-study}}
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
