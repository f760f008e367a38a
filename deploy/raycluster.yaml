# A cluster that stays, for `circleval submit`. It needs KubeRay 1.5.1 or later.
# Put in the image that you built from the Dockerfile. The secret `circleval-s3` holds the AWS_* variables.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: circleval
spec:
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
