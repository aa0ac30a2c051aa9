# The CPU image, the GPU image (EXTRAS="dask dataflow export gpu") and Dataflow's worker (--target dataflow).
# BASE needs sh and Python 3.11 with venv. Build from the repository's root.
ARG BASE=python:3.11.13-slim-bookworm
ARG BEAM=apache/beam_python3.11_sdk:2.78.0

FROM ${BASE} AS dependencies
ARG EXTRAS="dask dataflow export"
ENV VIRTUAL_ENV=/opt/regraft PATH=/opt/regraft/bin:$PATH
COPY pyproject.toml constraints.txt /src/
RUN python3 -m venv /opt/regraft \
    && pip install --quiet --no-cache-dir --constraint /src/constraints.txt uv \
    && uv pip install --quiet --no-cache --compile-bytecode --constraint /src/constraints.txt \
        --requirements /src/pyproject.toml $(printf -- '--extra %s ' ${EXTRAS}) \
    # CUDA's wheels keep their libraries where the loader does not look.
    && find /opt/regraft/lib -type d -path '*/nvidia/*' -name lib > /etc/ld.so.conf.d/cuda-wheels.conf \
    && ldconfig \
    && find /opt/regraft/lib -type f -name ptxas -exec ln -sf {} /opt/regraft/bin/ptxas \;

FROM dependencies AS runtime
# Vertex AI and GKE mount the driver under /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1 PYTHONUTF8=1
# No ENTRYPOINT: kfp gives each step its whole command.
CMD ["regraft", "serve", "--host", "0.0.0.0"]
COPY . /src
RUN uv pip install --quiet --no-cache --compile-bytecode --no-deps /src \
    && rm -rf /src \
    && useradd --create-home --uid 1000 regraft \
    # Kubeflow's launcher puts a step's artifacts under these, as the image's user.
    && install -d -m 1777 /gcs /minio /s3
USER 1000

FROM ${BEAM} AS beam

FROM runtime AS dataflow
COPY --from=beam /opt/apache/beam /opt/apache/beam
# The boot program makes its folders at the root, and would otherwise build a new environment.
USER root
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]
CMD []
