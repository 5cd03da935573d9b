# From the repository's root: docker build -f docker/Dockerfile -t tensorkiln .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/tensorkiln/bin:$PATH TENSORKILN_CACHE_DIR=/opt/tensorkiln/cache TENSORKILN_DATA=/data

COPY requirements/product.txt /source/requirements.txt
RUN python -m venv /opt/tensorkiln && pip install --no-cache-dir -r /source/requirements.txt

COPY . /source
# The C runtime is compiled here for every target, so that nothing writes to the installation afterwards.
RUN pip install --no-cache-dir --no-deps /source \
    && python -m tensorkiln.codegen.toolchain

RUN useradd --uid 10001 --no-create-home kiln && install --directory --owner kiln /data
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tensorkiln"]
CMD ["serve", "--host", "0.0.0.0"]
