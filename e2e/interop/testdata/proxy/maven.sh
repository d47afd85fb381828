# The validate phase needs no plugin, and fetches the project's extensions.
cat >pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.example</groupId><artifactId>project</artifactId><version>1</version>
  <build><extensions><extension>
    <groupId>test.example</groupId><artifactId>demo</artifactId><version>1.0.0</version>
  </extension></extensions></build>
</project>
END
cat >settings.xml <<END
<settings>
  <mirrors><mirror><id>test</id><mirrorOf>*</mirrorOf><url>$REGISTRY/maven/</url></mirror></mirrors>
  <servers><server><id>test</id><username>me</username><password>$TOKEN</password></server></servers>
</settings>
END

# Java reads no PEM file.
keytool -importcert -noprompt -file "$JAVA_CA" -keystore trust.p12 -storepass changeit
MAVEN_OPTS="$MAVEN_OPTS -Djavax.net.ssl.trustStore=$PWD/trust.p12 -Djavax.net.ssl.trustStorePassword=changeit" \
  mvn --batch-mode --strict-checksums --settings settings.xml -Dmaven.repo.local=repository validate
jar --extract --file repository/test/example/demo/1.0.0/demo-1.0.0.jar
cat greeting.txt
