# The Maven wrapper would take this variable for arguments.
[ -z "${MAVEN_CONFIG-}" ]

# The registry is named only by the image's settings.xml.
cat >pom.xml <<'END'
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>app</artifactId><version>1</version>
  <build><extensions>
    <extension><groupId>test</groupId><artifactId>held</artifactId><version>1.0.0</version></extension>
    <extension><groupId>test</groupId><artifactId>fetched</artifactId><version>1.0.0</version></extension>
  </extensions></build>
</project>
END
mvn --batch-mode validate
for name in held fetched; do
	jar xf "$XDG_CACHE_HOME/maven/test/$name/1.0.0/$name-1.0.0.jar"
	cat greeting.txt
done
