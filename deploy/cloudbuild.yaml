# Builds and pushes _IMAGE, _IMAGE-gpu and _IMAGE-dataflow. Terraform prints the command.
steps:
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, Dockerfiles/Dockerfile, --target, runtime, --tag, "${_IMAGE}", .]
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, Dockerfiles/Dockerfile, --target, dataflow, --tag, "${_IMAGE}-dataflow", .]
  - name: gcr.io/cloud-builders/docker
    args: [build, --file, Dockerfiles/Dockerfile, --target, runtime, --build-arg, EXTRAS=dataflow gpu, --tag, "${_IMAGE}-gpu", .]
images: ["${_IMAGE}", "${_IMAGE}-gpu", "${_IMAGE}-dataflow"]
timeout: 3600s
options:
  logging: CLOUD_LOGGING_ONLY
