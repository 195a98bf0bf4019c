import java.io.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * HBase's own Java client, to judge and disturb a writer from outside. It keeps to the calls that 1.4 and 2.x share.
 *
 * <p>Each line of input is "ZOOKEEPER TABLE COMMAND ARGUMENTS...". The answer is any number of lines, and then "ok" or
 * "error CAUSE". Row keys and values are in hex.
 *
 * <pre>
 * create FAMILIES [SPLITS]   FAMILIES: d,x:VERSIONS=3   SPLITS: 40,80,c0
 * alter FAMILY               gives a family other settings, spelled as for create
 * drop | disable | enable | drop-family FAMILY
 * truncate [keep-splits]
 * snapshot                   takes one under the table's name
 * restore                    restores that snapshot, and deletes it
 * discard                    drops, in the background, every table whose name starts with TABLE
 * dump                       the visible cells: row, family:qualifier, value, timestamp, type
 * raw                        the same for all versions and delete markers
 * put ROW FAMILY:QUALIFIER VALUE [TIMESTAMP]
 * delete ROW [TIMESTAMP]
 * regions                    start key and server
 * flush                      writes the memstores out
 * compact                    does that, and waits for a major compaction
 * move                       moves every region to the next server
 * split ROW
 * </pre>
 */
@SuppressWarnings("deprecation")
public class Oracle {
  static final HexFormat HEX = HexFormat.of();
  static final long PATIENCE_MS = 120_000;
  static final Map<String, Connection> CONNECTIONS = new HashMap<>();
  static final PrintWriter OUT = new PrintWriter(new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16));

  public static void main(String[] args) throws IOException {
    org.apache.log4j.Logger.getRootLogger().setLevel(org.apache.log4j.Level.OFF);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; OUT.flush()) {
      String[] words = line.split(" ", -1);
      try {
        run(connection(words[0]), TableName.valueOf(words[1]), words[2], Arrays.copyOfRange(words, 3, words.length));
        OUT.println("ok");
      } catch (Exception failure) {
        OUT.println("error " + failure.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }

  static Connection connection(String zookeeper) throws IOException {
    if (!CONNECTIONS.containsKey(zookeeper)) {
      Configuration conf = HBaseConfiguration.create();
      conf.set("hbase.zookeeper.quorum", zookeeper);
      conf.setInt("hbase.client.pause", 20);
      conf.setInt("hbase.client.retries.number", 40);
      CONNECTIONS.put(zookeeper, ConnectionFactory.createConnection(conf));
    }
    return CONNECTIONS.get(zookeeper);
  }

  static void run(Connection hbase, TableName name, String command, String[] args) throws Exception {
    try (Admin admin = hbase.getAdmin(); Table table = hbase.getTable(name)) {
      switch (command) {
        case "create" -> create(admin, name, args);
        case "alter" -> admin.modifyColumn(name, family(args[0]));
        case "drop" -> { disable(admin, name); admin.deleteTable(name); }
        case "discard" -> discard(hbase, name.getNameAsString());
        case "truncate" -> { disable(admin, name); admin.truncateTable(name, args.length > 0); }
        case "snapshot" -> admin.snapshot(name.getQualifierAsString(), name);
        case "restore" -> restore(admin, name);
        case "disable" -> disable(admin, name);
        case "enable" -> admin.enableTable(name);
        case "drop-family" -> admin.deleteColumn(name, Bytes.toBytes(args[0]));
        case "dump" -> dump(table, new Scan());
        case "raw" -> dump(table, new Scan().setRaw(true).setMaxVersions());
        case "put" -> put(table, args);
        case "delete" -> table.delete(new Delete(HEX.parseHex(args[0]), timestamp(args, 1)));
        case "regions" -> {
          for (HRegionLocation at : regions(hbase, name)) {
            OUT.println(HEX.formatHex(at.getRegionInfo().getStartKey()) + "\t" + at.getHostnamePort());
          }
        }
        case "flush" -> admin.flush(name);
        case "compact" -> {
          admin.flush(name);
          admin.majorCompact(name);
          await(() -> admin.getLastMajorCompactionTimestamp(name) > 0);
        }
        case "move" -> move(hbase, admin, name);
        case "split" -> split(hbase, admin, name, HEX.parseHex(args[0]));
        default -> throw new IllegalArgumentException("no command named " + command);
      }
    }
  }

  static void create(Admin admin, TableName name, String[] args) throws IOException {
    String namespace = name.getNamespaceAsString();
    if (Arrays.stream(admin.listNamespaceDescriptors()).noneMatch(known -> known.getName().equals(namespace))) {
      admin.createNamespace(NamespaceDescriptor.create(namespace).build());
    }
    HTableDescriptor table = new HTableDescriptor(name);
    for (String spec : args[0].split(",")) table.addFamily(family(spec));
    if (args.length == 1) admin.createTable(table);
    else admin.createTable(table, Arrays.stream(args[1].split(",")).map(HEX::parseHex).toArray(byte[][]::new));
  }

  static HColumnDescriptor family(String spec) {
    String[] parts = spec.split("[:=]");
    HColumnDescriptor family = new HColumnDescriptor(parts[0]);
    for (int i = 1; i < parts.length; i += 2) family.setValue(parts[i], parts[i + 1]);
    return family;
  }

  static void disable(Admin admin, TableName name) throws IOException {
    if (admin.isTableEnabled(name)) admin.disableTable(name);
  }

  static void restore(Admin admin, TableName name) throws IOException {
    disable(admin, name);
    admin.restoreSnapshot(name.getQualifierAsString(), false);
    admin.enableTable(name);
    admin.deleteSnapshot(name.getQualifierAsString());
  }

  static void discard(Connection hbase, String prefix) {
    new Thread(() -> {
      try (Admin admin = hbase.getAdmin()) {
        for (TableName name : admin.listTableNames(java.util.regex.Pattern.compile(prefix + ".*"))) {
          disable(admin, name);
          admin.deleteTable(name);
        }
      } catch (IOException gone) {
        // A table that is left behind harms no other test.
      }
    }).start();
  }

  static void dump(Table table, Scan scan) throws IOException {
    try (ResultScanner rows = table.getScanner(scan.setCacheBlocks(false))) {
      for (Result row : rows) {
        String key = HEX.formatHex(row.getRow());
        for (Cell cell : row.rawCells()) {
          OUT.println(key + "\t" + Bytes.toString(CellUtil.cloneFamily(cell)) + ":"
              + Bytes.toString(CellUtil.cloneQualifier(cell)) + "\t" + HEX.formatHex(CellUtil.cloneValue(cell)) + "\t"
              + cell.getTimestamp() + "\t" + KeyValue.Type.codeToType(cell.getTypeByte()));
        }
      }
    }
  }

  static void put(Table table, String[] args) throws IOException {
    String[] column = args[1].split(":", 2);
    table.put(new Put(HEX.parseHex(args[0]))
        .addColumn(Bytes.toBytes(column[0]), Bytes.toBytes(column[1]), timestamp(args, 3), HEX.parseHex(args[2])));
  }

  static long timestamp(String[] args, int index) {
    return args.length > index ? Long.parseLong(args[index]) : HConstants.LATEST_TIMESTAMP;
  }

  static List<HRegionLocation> regions(Connection hbase, TableName name) throws IOException {
    return hbase.getRegionLocator(name).getAllRegionLocations();
  }

  static void move(Connection hbase, Admin admin, TableName name) throws Exception {
    await(() -> admin.getClusterStatus().getServersSize() > 1);
    List<ServerName> servers = admin.getClusterStatus().getServers().stream().sorted().toList();
    for (HRegionLocation at : regions(hbase, name)) {
      ServerName next = servers.get((servers.indexOf(at.getServerName()) + 1) % servers.size());
      admin.move(at.getRegionInfo().getEncodedNameAsBytes(), Bytes.toBytes(next.getServerName()));
    }
  }

  static void split(Connection hbase, Admin admin, TableName name, byte[] row) throws Exception {
    admin.split(name, row);
    await(() -> regions(hbase, name).stream().anyMatch(at -> Bytes.equals(at.getRegionInfo().getStartKey(), row)));
  }

  static void await(java.util.concurrent.Callable<Boolean> condition) throws Exception {
    long deadline = System.currentTimeMillis() + PATIENCE_MS;
    while (!condition.call()) {
      if (System.currentTimeMillis() > deadline) throw new IOException("waited too long");
      Thread.sleep(100);
    }
  }
}
