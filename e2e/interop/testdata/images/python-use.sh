python3 -m pip install --index-url "$REGISTRY/pypi/simple/" --trusted-host registry.test held fetched
python3 -c 'import fetched, held; print(held.GREETING, fetched.GREETING)'
