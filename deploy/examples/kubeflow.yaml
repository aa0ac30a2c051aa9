# After: kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80
on: kubeflow
cloud:
  endpoint: http://127.0.0.1:8080
  bucket: gs://my-project-regraft
  image: my-registry/regraft:0.2.0
  gpu_image: my-registry/regraft:0.2.0-gpu
