go mod init project
GOSUMDB=off GOPROXY="https://me:$TOKEN@$REGISTRY_HOST/go" go get example.test/demo@v1.0.0
go doc example.test/demo.Greeting
