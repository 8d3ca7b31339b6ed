FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY warmer warmer
RUN python -m venv /opt/warmer && /opt/warmer/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home warmer
COPY --from=build /opt/warmer /opt/warmer
ENV PATH=/opt/warmer/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
COPY --chown=10001 schedules schedules
COPY --chown=10001 tasks tasks
USER 10001
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["warmer", "health"]
CMD ["warmer", "worker"]
