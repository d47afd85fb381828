uv venv --no-python-downloads
UV_HTTP_RETRIES=0 uv pip install --default-index "https://me:$TOKEN@$REGISTRY_HOST/pypi/simple/" demo
.venv/bin/python -c 'import demo; print(demo.GREETING)'
