mkdir -p /usr/local/etc
echo "registry=$REGISTRY/npm/" >/usr/local/etc/npmrc
npm cache add held@1.0.0 --globalconfig /usr/local/etc/npmrc
