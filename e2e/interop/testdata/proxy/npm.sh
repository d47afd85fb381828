echo '{"private": true, "dependencies": {"demo": "1.0.0"}}' >package.json
cat >.npmrc <<END
registry=$REGISTRY/npm/
//$REGISTRY_HOST/npm/:_authToken=$TOKEN
END
npm install --no-audit --no-update-notifier --fetch-retries 0
node -p 'require("demo")'
