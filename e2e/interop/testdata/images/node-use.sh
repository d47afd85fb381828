mkdir npm yarn pnpm tool
for app in npm yarn pnpm; do
	echo '{"name": "app", "version": "1.0.0", "license": "MIT"}' >$app/package.json
done

# The registry is named only by the image's npmrc.
cd /workspace/npm
npm install --no-audit held@1.0.0 fetched@1.0.0 2>&1 | tee log
if grep 'npm warn' log; then exit 1; fi
node -p 'require("held") + " " + require("fetched")'

cd /workspace/tool
echo '{"name": "tool", "version": "1.0.0", "bin": {"tool": "tool.sh"}}' >package.json
echo '#!/bin/sh' >tool.sh
npm install --global --no-audit .
tool

cd /workspace/yarn
yarn add --registry "$REGISTRY/npm/" fetched@1.0.0
node -e 'require("fetched")'

cd /workspace/pnpm
pnpm add --registry "$REGISTRY/npm/" fetched@1.0.0
node -e 'require("fetched")'
pnpm store path | grep "^$XDG_CACHE_HOME/"
