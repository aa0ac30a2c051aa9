# The server of exports (--target serve), the CPU image (--target runtime), the GPU image (that, with gpu
# among the EXTRAS) and Dataflow's worker (--target dataflow).
# BASE needs sh and Python 3.11 with venv. Build from the repository's root.
ARG BASE=python:3.11.13-slim-bookworm
ARG BEAM=apache/beam_python3.11_sdk:2.78.0

FROM ${BASE} AS serve-build
ENV VIRTUAL_ENV=/opt/regraft PATH=/opt/uv/bin:$PATH
COPY pyproject.toml constraints.txt /src/
RUN python3 -m venv /opt/uv && python3 -m venv --without-pip /opt/regraft \
    && pip install --quiet --no-cache-dir --constraint /src/constraints.txt uv \
    && uv pip install --quiet --no-cache --constraint /src/constraints.txt --group /src/pyproject.toml:serve \
    # The libraries' own tests, ONNX Runtime's tools, and the descriptions of AWS's other services.
    && cd /opt/regraft/lib/python*/site-packages \
    && find numpy scipy -type d -name tests -prune -exec rm -rf {} + \
    && rm -rf onnxruntime/transformers onnxruntime/capi/libonnxruntime.so* \
    && find botocore/data -mindepth 1 -maxdepth 1 -type d ! -name s3 ! -name 'sso*' ! -name sts ! -name signin -exec rm -rf {} +
COPY . /src
RUN uv pip install --quiet --no-cache --compile-bytecode --no-deps /src

FROM ${BASE} AS serve
COPY --from=serve-build /opt/regraft /opt/regraft
# KServe puts its storageUri there, and Vertex AI sets this variable itself.
ENV PATH=/opt/regraft/bin:$PATH PYTHONUNBUFFERED=1 PYTHONUTF8=1 AIP_STORAGE_URI=/mnt/models
RUN useradd --create-home --uid 1000 regraft
USER 1000
EXPOSE 8080
CMD ["regraft", "serve", "--host", "0.0.0.0"]

FROM ${BASE} AS dependencies
ARG EXTRAS="dask dataflow export mlflow"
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
