# Build from the repository's root:
#   docker build -f integrations/deploy/Dockerfile -t mlmetrics:0.3.0 .
#   docker build -f integrations/deploy/Dockerfile -t mlmetrics-digits:0.3.0 --target digits .

FROM python:3.11-slim AS wheel
WORKDIR /src
COPY pyproject.toml README.md ./
COPY mlmetrics mlmetrics
RUN pip wheel --no-cache-dir --wheel-dir /wheels ".[katib]"

FROM python:3.11-slim AS base
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir --no-index /wheels/*.whl
# The working directory is not writable. Mount a volume here to keep the journal.
ENV MLMETRICS_DIR=/tmp/mlmetrics PYTHONUNBUFFERED=1
WORKDIR /app

# The training script of the Job, TrainJob and Katib examples.
FROM base AS digits
RUN pip install --no-cache-dir scikit-learn
COPY integrations/deploy/katib/train.py ./
# A number, because Kubernetes cannot check a name against runAsNonRoot.
USER 65532:65532
CMD ["python", "train.py"]

# The command line, for the gateway's expiry and Katib's sidecar.
FROM base AS cli
USER 65532:65532
ENTRYPOINT ["mlmetrics"]
CMD ["--help"]
