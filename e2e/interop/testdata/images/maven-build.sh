mkdir -p "$MAVEN_CONFIG" /tmp/app
cat >"$MAVEN_CONFIG/settings.xml" <<END
<settings><mirrors>
  <mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>$REGISTRY/maven/</url></mirror>
</mirrors></settings>
END
cd /tmp/app
cat >pom.xml <<'END'
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>app</artifactId><version>1</version>
  <build><extensions>
    <extension><groupId>test</groupId><artifactId>held</artifactId><version>1.0.0</version></extension>
  </extensions></build>
</project>
END
mvn --batch-mode validate
