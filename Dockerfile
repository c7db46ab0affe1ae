FROM python:3.11-slim
COPY pyproject.toml README.md LICENSE /evovox/
COPY src /evovox/src
RUN pip install --no-cache-dir "/evovox[serve]" && useradd --create-home evovox
USER evovox
# Compiles the kernels for the build CPU. On another CPU type, the first start recompiles them.
RUN python -c "from evovox.bandwidth.expander import load_kernels; load_kernels('default')"
EXPOSE 8080
ENTRYPOINT ["evovox", "serve", "--host", "0.0.0.0"]
