python3 -m pip install --break-system-packages --index-url "$REGISTRY/pypi/simple/" --trusted-host registry.test held
