# Builds and pushes _IMAGE:VERSION, with its -serve, -gpu and -dataflow variants. Terraform prints the command.
# The version is that in pyproject.toml, unless _IMAGE has a tag of its own.
steps:
  - name: gcr.io/cloud-builders/docker
    env: ["IMAGE=${_IMAGE}"]
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      if [[ "${IMAGE##*/}" != *:* ]]; then
        IMAGE="$IMAGE:$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)"
      fi
      docker build --file Dockerfiles/Dockerfile --target serve --tag "$IMAGE-serve" .
      docker build --file Dockerfiles/Dockerfile --target runtime --tag "$IMAGE" .
      docker build --file Dockerfiles/Dockerfile --target dataflow --tag "$IMAGE-dataflow" .
      docker build --file Dockerfiles/Dockerfile --target runtime --build-arg "EXTRAS=dask dataflow export gpu mlflow" --tag "$IMAGE-gpu" .
      for variant in -serve "" -dataflow -gpu; do
        docker push "$IMAGE$variant"
      done
timeout: 3600s
options:
  logging: CLOUD_LOGGING_ONLY
