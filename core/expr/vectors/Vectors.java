import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import java.lang.reflect.Proxy;
import java.math.BigDecimal;
import java.nio.file.*;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import java.util.function.Consumer;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.*;
import org.apache.flink.table.runtime.generated.*;
import org.apache.flink.table.runtime.operators.CodeGenOperatorFactory;
import org.apache.flink.table.types.logical.*;

/**
 * Vectors FOLDER: evaluates expressions.sql over columns.json, and writes results.jsonl.
 *
 * <p>A job would end at its first bad row. So this takes the operator that Flink's planner generates for each
 * expression, and hands it the rows one by one.
 */
public class Vectors {
  static final ObjectMapper JSON = new ObjectMapper();
  static final DateTimeFormatter STAMP = DateTimeFormatter.ISO_LOCAL_DATE_TIME;

  public static void main(String[] args) throws Exception {
    Locale.setDefault(Locale.US);
    TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
    Path folder = Path.of(args[0]);
    JsonNode columns = JSON.readTree(folder.resolve("columns.json").toFile());
    StreamTableEnvironment flink = StreamTableEnvironment.create(StreamExecutionEnvironment.getExecutionEnvironment());
    flink.getConfig().setLocalTimeZone(ZoneId.of("America/New_York"));
    StringJoiner schema = new StringJoiner(", ");
    columns.forEach(column -> schema.add("`" + column.get("name").asText() + "` " + column.get("type").asText()));
    flink.executeSql("CREATE TABLE t (" + schema + ") WITH ('connector' = 'datagen')");
    LogicalType rowType = flink.from("t").getResolvedSchema().toPhysicalRowDataType().getLogicalType();

    List<String> results = new ArrayList<>();
    for (String sql : Files.readAllLines(folder.resolve("expressions.sql"))) {
      if (sql.isBlank() || sql.startsWith("--")) continue;
      ObjectNode result = JSON.createObjectNode().put("sql", sql);
      try {
        Table table = flink.sqlQuery("SELECT " + sql + " AS r FROM t");
        LogicalType type = table.getResolvedSchema().getColumnDataTypes().get(0).getLogicalType();
        ArrayNode values = JSON.createArrayNode();
        RowData.FieldGetter getter = RowData.createFieldGetter(type.copy(true), 0);
        OneInputStreamOperator<RowData, RowData> operator =
            operator(flink, table, row -> values.add(text(getter.getFieldOrNull(row), type)));
        for (int index = 0; index < columns.get(0).get("values").size(); index++) {
          ArrayNode fields = JSON.createArrayNode();
          for (JsonNode column : columns) fields.add(column.get("values").get(index));
          RowData row = (RowData) value(fields, rowType);
          try {
            operator.processElement(new StreamRecord<>(row));
          } catch (Exception | AssertionError | OutOfMemoryError failure) {
            values.add(false);
          }
        }
        result.put("type", type.copy(true).asSummaryString()).set("values", values);
      } catch (Exception | AssertionError refusal) {
        Throwable cause = refusal;
        while (cause.getCause() != null) cause = cause.getCause();
        System.err.println(sql + ": " + cause.toString().lines().findFirst().orElse(""));
        result.put("type", "refused");
      }
      results.add(JSON.writeValueAsString(result));
    }
    Files.write(folder.resolve("results.jsonl"), results);
  }

  @SuppressWarnings("unchecked")
  static OneInputStreamOperator<RowData, RowData> operator(
      StreamTableEnvironment flink, Table table, Consumer<RowData> sink) throws Exception {
    for (Transformation<?> step : flink.toDataStream(table).getTransformation().getTransitivePredecessors()) {
      if (!step.getName().startsWith("Calc")) continue;
      Object factory = ((OneInputTransformation<?, ?>) step).getOperatorFactory();
      GeneratedClass<?> generated = ((CodeGenOperatorFactory<?>) factory).getGeneratedClass();
      // There is no task to set the operator up with.
      String code = generated.getCode()
          .replace("this.setup(task, config, output);", "this.output = output;")
          .replace(".setProcessingTimeService(processingTimeService)", ".toString()")
          .replace("super.open();", "");
      ClassLoader loader = Thread.currentThread().getContextClassLoader();
      Object output = Proxy.newProxyInstance(loader, new Class<?>[] {Output.class}, (proxy, method, arguments) -> {
        sink.accept(((StreamRecord<RowData>) arguments[0]).getValue());
        return null;
      });
      Object operator = CompileUtils.compile(loader, generated.getClassName(), code)
          .getConstructors()[0].newInstance(generated.getReferences(), null, null, output, null);
      ((StreamOperator<?>) operator).open();
      return (OneInputStreamOperator<RowData, RowData>) operator;
    }
    throw new IllegalStateException("the plan has no Calc");
  }

  static Object value(JsonNode node, LogicalType type) {
    if (node.isNull()) return null;
    String text = node.asText();
    List<LogicalType> children = type.getChildren();
    switch (type.getTypeRoot()) {
      case BOOLEAN: return Boolean.valueOf(text);
      case TINYINT: return Byte.valueOf(text);
      case SMALLINT: return Short.valueOf(text);
      case INTEGER: return Integer.valueOf(text);
      case BIGINT: return Long.valueOf(text);
      case FLOAT: return Float.valueOf(text);
      case DOUBLE: return Double.valueOf(text);
      case DECIMAL:
        DecimalType decimal = (DecimalType) type;
        return DecimalData.fromBigDecimal(new BigDecimal(text), decimal.getPrecision(), decimal.getScale());
      case VARCHAR: return StringData.fromBytes(text.getBytes(java.nio.charset.StandardCharsets.UTF_8));
      case VARBINARY: return HexFormat.of().parseHex(text);
      case DATE: return (int) LocalDate.parse(text).toEpochDay();
      case TIME_WITHOUT_TIME_ZONE: return (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
      case TIMESTAMP_WITHOUT_TIME_ZONE: return TimestampData.fromLocalDateTime(LocalDateTime.parse(text));
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE: return TimestampData.fromInstant(Instant.parse(text));
      case MAP:
        Map<Object, Object> map = new LinkedHashMap<>();
        node.fields().forEachRemaining(
            entry -> map.put(StringData.fromString(entry.getKey()), value(entry.getValue(), children.get(1))));
        return new GenericMapData(map);
      default:
        boolean isArray = type instanceof ArrayType;
        Object[] items = new Object[node.size()];
        Arrays.setAll(items, index -> value(node.get(index), children.get(isArray ? 0 : index)));
        return isArray ? new GenericArrayData(items) : GenericRowData.of(items);
    }
  }

  static String text(Object value, LogicalType type) {
    if (value == null) return null;
    if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
    if (value instanceof DecimalData decimal) return decimal.toBigDecimal().toPlainString();
    if (value instanceof TimestampData stamp) return STAMP.format(stamp.toLocalDateTime());
    if (type instanceof DateType) return LocalDate.ofEpochDay((int) value).toString();
    if (type instanceof TimeType) return DateTimeFormatter.ISO_LOCAL_TIME.format(LocalTime.ofNanoOfDay((int) value * 1_000_000L));
    // Half of a surrogate pair becomes a question mark here, as it does in a sink.
    if (value instanceof StringData string) return new String(string.toBytes(), java.nio.charset.StandardCharsets.UTF_8);
    return value.toString();
  }
}
