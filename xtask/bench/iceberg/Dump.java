import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.hadoop.HadoopTables;

/** Dump TABLE_PATH: prints each row that Iceberg's own reader finds, as a line of JSON. */
public class Dump {
  public static void main(String[] args) throws IOException {
    Table table = new HadoopTables(new Configuration()).load(args[0]);
    ObjectMapper json = new ObjectMapper();
    try (var records = IcebergGenerics.read(table).build(); OutputStream out = new BufferedOutputStream(System.out)) {
      for (Record record : records) {
        Map<String, Object> row = new HashMap<>();
        table.schema().columns().forEach(column -> row.put(column.name(), record.getField(column.name())));
        out.write(json.writeValueAsBytes(row));
        out.write('\n');
      }
    }
  }
}
