echo '{"private": true, "dependencies": {"demo": "1.0.0"}}' >package.json
cat >.yarnrc.yml <<END
npmRegistryServer: $REGISTRY/npm/
npmAuthToken: $TOKEN
npmAlwaysAuth: true
enableTelemetry: false
httpRetry: 0
END
yarn install
yarn node -p 'require("demo")'
