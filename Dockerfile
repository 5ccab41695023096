# docker build --target cpu -t ringserve:0.1.0-cpu .
# docker build --target gpu -t ringserve:0.1.0-gpu .

# Any Debian or Ubuntu image in which python3 is the version of .python-version, with pip.
ARG BASE=docker.io/library/python:3.14-slim

FROM ${BASE} AS system
# curl is for the health check, and for SuperSONIC's readiness probe.
RUN apt-get update \
 && apt-get install -y --no-install-recommends curl \
 && rm -rf /var/lib/apt/lists/*
# The base has no bytecode for the standard library, and a read-only container cannot keep any.
RUN python3 -m compileall -q -x '/(test|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM system AS source
RUN python3 -m venv --without-pip /opt/ringserve
COPY . /source
WORKDIR /source
# As a variable, the pins hold for the build back end too.
ENV PIP_CONSTRAINT="/source/constraints.txt /source/deploy/constraints-gpu.txt" \
    PIP_NO_CACHE_DIR=1 \
    PIP_PYTHON=/opt/ringserve/bin/python

FROM source AS cpu-build
RUN python3 -m pip install ".[cpu]"
RUN /opt/ringserve/bin/python deploy/compile_kernels.py

FROM source AS gpu-build
RUN python3 -m pip install ".[gpu]"
RUN /opt/ringserve/bin/python deploy/compile_kernels.py

FROM system AS server
# Apptainer reads this folder. It shares the node's network and shows all of the node's GPUs, so
# there the defaults are loopback, and no GPU but those that were named.
RUN mkdir -p /.singularity.d/env \
 && printf '%s\n' \
    'export RINGSERVE_HOST="${RINGSERVE_HOST:-127.0.0.1}"' \
    'export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES:-}"' \
    > /.singularity.d/env/05-shared-node.sh
ENV PATH=/opt/ringserve/bin:$PATH \
    RINGSERVE_HOST=0.0.0.0
# A number, so that Kubernetes can verify runAsNonRoot. Any other works as well.
USER 10001:10001
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=10s --timeout=3s --start-period=120s \
    CMD curl -fsS --noproxy '*' "http://127.0.0.1:${RINGSERVE_HTTP_PORT:-8000}/v2/health/ready"
ENTRYPOINT ["ringserve"]
CMD ["serve"]

# CUDA and cuDNN come as wheels; the host lends only its driver.
FROM server AS gpu
COPY --from=gpu-build /opt/ringserve /opt/ringserve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RINGSERVE_DEVICE=cuda

FROM server AS cpu
COPY --from=cpu-build /opt/ringserve /opt/ringserve
