# One job on a cluster of its own, which goes when the job has ended. It needs KubeRay 1.5.1 or later.
# Put in the image that you built from the Dockerfile. The secret `circleval-s3` holds the AWS_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: circleval-digits
spec:
  # Nothing travels with it, so the model is in S3 too.
  entrypoint: >-
    circleval run s3://circleval/models/digits_int8.circle --data s3://circleval/digits/ --label label --keep id
    --out s3://circleval/results/digits --address auto
  backoffLimit: 2 # each new attempt has a new cluster, and resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes the token, and gives it to every container that needs it, its own among them.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head runs only drivers
      template:
        spec:
          containers:
            - name: head
              image: circleval
              envFrom:
                - secretRef:
                    name: circleval-s3
              resources:
                limits: { cpu: "2", memory: 8Gi }
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: circleval
                envFrom:
                  - secretRef:
                      name: circleval-s3
                resources:
                  limits: { cpu: "8", memory: 16Gi }
