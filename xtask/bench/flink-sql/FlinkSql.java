import java.nio.file.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.*;

/** FlinkSql PARALLELISM: runs job.sql in a local cluster, and writes the seconds that its INSERT took to job.seconds. */
public class FlinkSql {
  /** Waits for a job's work, and returns how many seconds that took. */
  interface Stopwatch {
    double time(TableResult job) throws Exception;
  }

  public static void main(String[] args) {
    run(args[0], job -> {
      long start = System.nanoTime();
      job.await();
      return (System.nanoTime() - start) / 1e9;
    });
  }

  static void run(String parallelism, Stopwatch stopwatch) {
    try {
      Configuration conf = new Configuration();
      for (String key : new String[] {
        "rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host"
      }) {
        conf.setString(key, "127.0.0.1");
      }
      conf.setString("rest.bind-port", "0");
      conf.setString("parallelism.default", parallelism);
      conf.setString("pipeline.object-reuse", "true");
      conf.setString("execution.checkpointing.interval", "10s");
      conf.setString("state.checkpoints.dir", Path.of("checkpoints").toUri().toString());
      conf.setString("restart-strategy.type", "none");
      TableEnvironment flink =
          TableEnvironment.create(EnvironmentSettings.newInstance().inStreamingMode().withConfiguration(conf).build());
      for (String statement : Files.readString(Path.of("job.sql")).split(";\n")) {
        TableResult result = flink.executeSql(statement);
        if (result.getJobClient().isEmpty()) continue;
        Files.writeString(Path.of("job.seconds"), String.valueOf(stopwatch.time(result)));
      }
      System.exit(0);
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
