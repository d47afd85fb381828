echo '{"private": true, "dependencies": {"demo": "1.0.0"}}' >package.json
cat >.npmrc <<END
registry=$REGISTRY/npm/
//$REGISTRY_HOST/npm/:_authToken=$TOKEN
always-auth=true
END
yarn install --non-interactive --registry "$REGISTRY/npm/"
node -p 'require("demo")'
