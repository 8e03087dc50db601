# The volume that every pod mounts at /results. It outlives clusters and jobs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rllib-ext-results
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: ...  # name one that many nodes can write, such as NFS, if the default is not
  resources:
    requests:
      storage: 500Gi
