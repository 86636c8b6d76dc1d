# Any image with Python 3.11 or later, pip and a shell.
ARG BASE=python:3.11-slim
FROM ${BASE}

COPY . /usr/src/towline
RUN python3 -m pip install --no-cache-dir --constraint /usr/src/towline/constraints.txt /usr/src/towline \
    && echo 'towline:x:65532:65532::/tmp:/sbin/nologin' >>/etc/passwd \
    && echo 'towline:x:65532:' >>/etc/group

# TOWLINE_INCLUDE finds your own modules here.
WORKDIR /app
ENV PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["towline"]
CMD ["--help"]
