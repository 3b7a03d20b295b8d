# The kernel, JupyterLab and the rlm command, as a user who is not root. See docs/security.md.
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir '/src[lab,local,documents,tables]' matplotlib \
    && useradd --create-home --uid 1000 analyst \
    && install -d -o analyst /home/analyst/work

USER analyst
WORKDIR /home/analyst/work
EXPOSE 8888
CMD ["rlm-kernel", "lab", "--ip=0.0.0.0", "--no-browser"]
