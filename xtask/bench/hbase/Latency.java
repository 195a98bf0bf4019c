import java.nio.file.*;
import java.util.*;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Latency BROKER TOPIC ZOOKEEPER TABLE EVENTS_FILE SECONDS: sends the file's inserts at 1,000 a second, and prints as
 * JSON how long it took from just before each send until a scan returned the row. The first seconds do not count.
 */
public class Latency {
  static final int PER_SECOND = 1000;
  static final int WARM_UP = 5 * PER_SECOND;
  static final long POLL_NANOS = 5_000_000;
  static final long TIMEOUT_NANOS = 120_000_000_000L;

  public static void main(String[] args) throws Exception {
    int count = WARM_UP + Integer.parseInt(args[5]) * PER_SECOND;
    // The inserts have the ids 1, 2, 3 and so on. The load goes on until the last that counts can be read.
    List<String> inserts = Files.lines(Path.of(args[4])).filter(line -> line.contains("\"op\":\"c\"")).limit(count + 15 * PER_SECOND).toList();
    if (inserts.size() < count) throw new IllegalArgumentException("the workload has too few inserts");
    AtomicLongArray sentAt = new AtomicLongArray(inserts.size());
    long[] nanos = new long[count];
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
    Producer<String, String> kafka = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    Table table = Check.connect(args[2]).getTable(TableName.valueOf(args[3]));
    kafka.partitionsFor(args[1]);
    table.exists(new Get(Bytes.toBytes(0L)));

    long start = System.nanoTime();
    new Thread(() -> {
      for (int i = 0; i < inserts.size(); i++) {
        LockSupport.parkNanos(start + i * (1_000_000_000L / PER_SECOND) - System.nanoTime());
        String[] message = inserts.get(i).split("\t");
        sentAt.set(i, System.nanoTime());
        kafka.send(new ProducerRecord<>(args[1], message[0], message[1]));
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
    long[] sorted = Arrays.stream(nanos).skip(WARM_UP).sorted().toArray();
    System.out.printf(Locale.ROOT, "{\"p50_ms\": %f, \"p99_ms\": %f, \"max_ms\": %f}%n",
        sorted[sorted.length / 2] / 1e6, sorted[sorted.length * 99 / 100] / 1e6, sorted[sorted.length - 1] / 1e6);
    System.exit(0);
  }
}
