import com.alibaba.otter.canal.connector.core.producer.MQDestination;
import com.alibaba.otter.canal.connector.core.util.Callback;
import com.alibaba.otter.canal.connector.kafka.producer.CanalKafkaProducer;
import com.alibaba.otter.canal.filter.aviater.AviaterRegexFilter;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.inbound.mysql.tsdb.MemoryTableMeta;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.Message;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.sink.entry.EntryEventSink;
import com.alibaba.otter.canal.store.memory.MemoryEventStoreWithBuffer;
import com.alibaba.otter.canal.store.model.Event;
import com.alibaba.otter.canal.store.model.Events;
import java.net.InetSocketAddress;
import java.util.Properties;
import java.util.concurrent.TimeUnit;

/**
 * Connects Canal's binlog parser to its Kafka producer, as its server does. The server's launcher is not on Maven Central.
 *
 * <p>The arguments are MySQL's port, the broker, the topic, the filter of tables, and the binlog file and position.
 */
public class Canal {
  public static void main(String[] arguments) throws Exception {
    MemoryEventStoreWithBuffer store = new MemoryEventStoreWithBuffer();
    store.setRaw(false);
    store.start();

    AviaterRegexFilter filter = new AviaterRegexFilter(arguments[3]);
    EntryEventSink sink = new EntryEventSink();
    sink.setEventStore(store);
    sink.start();

    int port = Integer.parseInt(arguments[0]);
    MemoryLogPositionManager positions = new MemoryLogPositionManager();
    positions.start();
    Parser parser = new Parser();
    parser.setDestination("tests");
    parser.setSlaveId(ProcessHandle.current().pid() + 1);
    parser.setMasterInfo(new AuthenticationInfo(new InetSocketAddress("127.0.0.1", port), "root", ""));
    parser.setMasterPosition(new EntryPosition(arguments[4], Long.parseLong(arguments[5])));
    parser.setLogPositionManager(positions);
    parser.setEventFilter(filter);
    parser.setEventSink(sink);
    parser.setParallel(false);
    parser.start();

    Properties settings = new Properties();
    settings.put("canal.mq.flatMessage", "true");
    settings.put("kafka.bootstrap.servers", arguments[1]);
    CanalKafkaProducer producer = new CanalKafkaProducer();
    producer.init(settings);
    MQDestination destination = new MQDestination();
    destination.setTopic(arguments[2]);
    System.out.println("Canal started");
    forward(store, producer, destination);
  }

  private static void forward(MemoryEventStoreWithBuffer store, CanalKafkaProducer producer, MQDestination destination)
      throws InterruptedException {
    Events<Event> events = store.get(null, 50, 50, TimeUnit.MILLISECONDS);
    var position = events.getPositionRange().getEnd();
    for (long batch = 1; ; events = store.get(position, 50, 50, TimeUnit.MILLISECONDS)) {
      if (events.getEvents().isEmpty()) {
        continue;
      }
      var entries = events.getEvents().stream().map(Event::getEntry).toList();
      producer.send(destination, new Message(batch++, entries), new ExitOnFailure());
      position = events.getPositionRange().getEnd();
      store.ack(position, events.getPositionRange().getEndSeq());
    }
  }

  /** Follows the tables' definitions through the DDL in the binlog, as by default, but does not store them. */
  private static class Parser extends MysqlEventParser {
    Parser() {
      tableMetaTSDB = new MemoryTableMeta();
    }

    @Override
    protected boolean processTableMeta(EntryPosition position) {
      return true;
    }
  }

  private static class ExitOnFailure implements Callback {
    @Override
    public void commit() {}

    @Override
    public void rollback() {
      Runtime.getRuntime().halt(1);
    }
  }
}
