<!-- The jars that maxwell.sh runs. Nothing is built from this file. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.servers</groupId>
  <artifactId>maxwell</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <!-- The last release on Maven Central. -->
    <dependency>
      <groupId>com.zendesk</groupId>
      <artifactId>maxwell</artifactId>
      <version>1.22.6</version>
      <exclusions>
        <exclusion><groupId>com.amazonaws</groupId><artifactId>amazon-kinesis-producer</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <!-- Maxwell's own client is too old for the broker. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>2.4.0</version>
    </dependency>
    <!-- Its configuration needs these, which otherwise come with Google's client. -->
    <dependency>
      <groupId>org.threeten</groupId>
      <artifactId>threetenbp</artifactId>
      <version>1.3.3</version>
    </dependency>
    <dependency>
      <groupId>com.google.guava</groupId>
      <artifactId>guava</artifactId>
      <version>23.6-jre</version>
    </dependency>
  </dependencies>
</project>
