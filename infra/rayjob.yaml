# One search on Kubernetes, in a Ray cluster that KubeRay makes for it and deletes afterwards.
# Set the image and the entry point. docs/cluster.md says what the namespace must hold.
# The GPU nodes need NVIDIA's driver R580 or later. On GKE that is gpu-driver-version=latest.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fsl
  namespace: fsl
spec:
  entrypoint: python /opt/fsl/jobs/tune.py forget-update --data s3://BUCKET/data/photos
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator has to reach the dashboard, so it cannot stay on loopback.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: fsl-head
          containers:
            - name: head
              image: &image REPOSITORY:latest
              envFrom: &settings [{secretRef: {name: fsl}}]
              env:
                # The job cannot see the autoscaler's limits. Keep this in step with the group below.
                - name: FSL_NODES
                  value: "[{count: 4, cpus: 6, gpus: 1}]"
              resources:
                limits: {cpu: "2", memory: 8Gi}
              securityContext: &unprivileged
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: fsl-worker
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: *image
                envFrom: *settings
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                securityContext: *unprivileged
