# From the top of the repository: docker build -f deploy/Dockerfile -t streamproj .
FROM python:3.11-slim

RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[mqtt,kafka]"

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home streamproj \
    && install --directory --owner streamproj --group streamproj /data /cache

# numba cannot write beside the installed package, and its cache suits only one CPU model.
ENV NUMBA_CACHE_DIR=/cache PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
CMD ["streamproj", "--help"]
