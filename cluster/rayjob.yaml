# A search on Kubernetes, with KubeRay 1.6 or newer. Replace the uppercase placeholders, then:
#
#   kubectl create secret generic bidaf-storage \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f cluster/rayjob.yaml
#
# For a private registry, add imagePullSecrets to both pod specs, and to the namespace's default
# service account, which the pod that submits the job uses.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: bidaf-embeddings
spec:
  entrypoint: bidaf-search run embeddings --out s3://BUCKET/embeddings
  backoffLimit: 5                       # each retry gets a new cluster, and resumes the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}          # KubeRay generates the token, and stores it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP            # the dashboard is reachable within the cluster only
      rayStartParams: {num-cpus: "0", num-gpus: "0"}    # the head runs no trials
      template:
        spec:
          terminationGracePeriodSeconds: 60
          containers:
            - name: head
              image: REGISTRY/bidaf:0.9.0       # built from cluster/Dockerfile
              env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]    # the image says `all`
              envFrom: [{secretRef: {name: bidaf-storage}}]
              resources:
                limits: {cpu: "2", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0                     # the search asks for workers once its data is prepared
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 60     # Ray drains for 30 s, in which trials save
            containers:
              - name: worker
                image: REGISTRY/bidaf:0.9.0
                envFrom: [{secretRef: {name: bidaf-storage}}]
                resources:
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
