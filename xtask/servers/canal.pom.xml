<!-- The jars that canal.sh runs. Nothing is built from this file. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.servers</groupId>
  <artifactId>canal</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <canal.version>1.1.7</canal.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>canal.parse</artifactId>
      <version>${canal.version}</version>
    </dependency>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>connector.core</artifactId>
      <version>${canal.version}</version>
    </dependency>
    <dependency>
      <groupId>com.alibaba.otter</groupId>
      <artifactId>connector.kafka</artifactId>
      <version>${canal.version}</version>
    </dependency>
  </dependencies>
</project>
