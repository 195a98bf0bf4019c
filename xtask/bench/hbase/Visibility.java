import java.util.*;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/** Sends the rows with the ids 1, 2, 3 and so on at a steady rate, and times how long each takes to reach HBase. */
class Visibility {
  static final int WARM_UP_SECONDS = 5;
  /** The load goes on until the last row that counts can be read, but for no longer than this. */
  static final int TAIL_SECONDS = 15;
  static final long POLL_NANOS = 5_000_000;
  static final long TIMEOUT_NANOS = 120_000_000_000L;

  interface Sender {
    void send(int id) throws Exception;
  }

  /** Prints as JSON how long it took from just before each send until a scan returned the row, and exits. */
  static void measure(String zookeeper, String tableName, int perSecond, int seconds, Sender sender) throws Exception {
    int warmUp = WARM_UP_SECONDS * perSecond;
    int count = warmUp + seconds * perSecond;
    AtomicLongArray sentAt = new AtomicLongArray(count + TAIL_SECONDS * perSecond);
    long[] nanos = new long[count];
    Table table = Check.connect(zookeeper).getTable(TableName.valueOf(tableName));
    table.exists(new Get(Bytes.toBytes(0L)));

    long start = System.nanoTime();
    new Thread(() -> {
      try {
        for (int i = 0; i < sentAt.length(); i++) {
          LockSupport.parkNanos(start + i * (1_000_000_000L / perSecond) - System.nanoTime());
          sentAt.set(i, System.nanoTime());
          sender.send(i + 1);
        }
      } catch (Exception failure) {
        failure.printStackTrace();
        System.exit(1);
      }
    }).start();
    for (int oldest = 0; oldest < count; LockSupport.parkNanos(POLL_NANOS)) {
      Scan unseen = new Scan().withStartRow(Bytes.toBytes(oldest + 1L)).withStopRow(Bytes.toBytes(count + 1L));
      try (ResultScanner rows = table.getScanner(unseen.addColumn(Bytes.toBytes("cf"), Bytes.toBytes("sku")))) {
        for (Result row : rows) {
          int i = (int) Bytes.toLong(row.getRow()) - 1;
          if (nanos[i] == 0) nanos[i] = System.nanoTime() - sentAt.get(i);
        }
      }
      while (oldest < count && nanos[oldest] != 0) oldest++;
      if (oldest < count && sentAt.get(oldest) != 0 && System.nanoTime() - sentAt.get(oldest) > TIMEOUT_NANOS) {
        System.err.println("row " + (oldest + 1) + " never became readable");
        System.exit(1);
      }
    }
    long[] sorted = Arrays.stream(nanos).skip(warmUp).sorted().toArray();
    double rate = (count - 1) * 1e9 / (sentAt.get(count - 1) - start);
    System.out.printf(Locale.ROOT, "{\"sent_per_s\": %f, \"p50_ms\": %f, \"p99_ms\": %f, \"max_ms\": %f}%n",
        rate, sorted[sorted.length / 2] / 1e6, sorted[sorted.length * 99 / 100] / 1e6, sorted[sorted.length - 1] / 1e6);
    System.exit(0);
  }
}
