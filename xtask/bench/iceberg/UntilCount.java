import java.nio.file.Path;
import java.util.concurrent.atomic.LongAdder;
import org.apache.flink.core.execution.*;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.hadoop.HadoopTables;

/**
 * UntilCount PARALLELISM RECORDS TABLE_PATH: as FlinkSql, for a job whose source has no end. Once that many records
 * have passed the function Counted, a savepoint commits them, so that no time goes into waiting for the next
 * checkpoint. The time ends with the table's last commit, and leaves out the job's shutdown.
 */
public class UntilCount {
  static final LongAdder SEEN = new LongAdder();

  public static class Counted extends ScalarFunction {
    public boolean eval(Long key) {
      SEEN.increment();
      return true;
    }
  }

  public static void main(String[] args) {
    long records = Long.parseLong(args[1]);
    FlinkSql.run(args[0], job -> {
      long start = System.currentTimeMillis();
      JobClient client = job.getJobClient().orElseThrow();
      var outcome = client.getJobExecutionResult();
      while (SEEN.sum() < records) {
        if (outcome.isDone()) throw new IllegalStateException("the job has ended: " + outcome.get());
        Thread.sleep(20);
      }
      client.stopWithSavepoint(false, Path.of("savepoints").toUri().toString(), SavepointFormatType.NATIVE).get();
      if (SEEN.sum() != records) throw new IllegalStateException(SEEN.sum() + " records instead of " + records);
      long end = new HadoopTables(new Configuration()).load(args[2]).currentSnapshot().timestampMillis();
      return (end - start) / 1e3;
    });
  }
}
