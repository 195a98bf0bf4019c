import java.nio.file.*;
import java.util.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/** Latency BROKER TOPIC ZOOKEEPER TABLE EVENTS_FILE SECONDS: Visibility of the file's inserts, at 1,000 a second. */
public class Latency {
  static final int PER_SECOND = 1000;

  public static void main(String[] args) throws Exception {
    int seconds = Integer.parseInt(args[5]);
    int needed = (Visibility.WARM_UP_SECONDS + seconds) * PER_SECOND;
    // The inserts have the ids 1, 2, 3 and so on.
    List<String> inserts = Files.lines(Path.of(args[4])).filter(line -> line.contains("\"op\":\"c\""))
        .limit(needed + Visibility.TAIL_SECONDS * PER_SECOND).toList();
    if (inserts.size() < needed) throw new IllegalArgumentException("the workload has too few inserts");
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
    Producer<String, String> kafka = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    kafka.partitionsFor(args[1]);
    Visibility.measure(args[2], args[3], PER_SECOND, seconds, id -> {
      if (id > inserts.size()) return;
      String[] message = inserts.get(id - 1).split("\t");
      kafka.send(new ProducerRecord<>(args[1], message[0], message[1]));
    });
  }
}
