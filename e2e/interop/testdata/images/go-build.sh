mkdir /tmp/app
cd /tmp/app
go mod init app
GOPROXY=$REGISTRY/go GOSUMDB=off go get example.test/held@v1.0.0
