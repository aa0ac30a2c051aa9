# A stock install needs only the endpoint and the image. docs/cloud.md says how to reach it and its store.
on: kubeflow
cloud:
  endpoint: http://127.0.0.1:8888
  image: my-registry/regraft:0.3.0
  # The rest trains on a pool of GPU nodes, with images from a private registry.
  gpu_image: my-registry/regraft:0.3.0-gpu
  pull_secrets: [my-registry]
  steps:
    fine_tune:
      gpus: 1
      node_selector: {pool: gpu}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
