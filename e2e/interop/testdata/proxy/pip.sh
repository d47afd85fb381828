python3 -m venv venv
venv/bin/pip install --retries 0 --disable-pip-version-check --index-url "https://me:$TOKEN@$REGISTRY_HOST/pypi/simple/" demo
venv/bin/python -c 'import demo; print(demo.GREETING)'
