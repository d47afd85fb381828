echo '{"private": true, "dependencies": {"demo": "1.0.0"}}' >package.json
cat >.npmrc <<END
registry=$REGISTRY/npm/
//$REGISTRY_HOST/npm/:_authToken=$TOKEN
END
pnpm_config_fetch_retries=0 pnpm_config_update_notifier=false pnpm install
node -p 'require("demo")'
