import java.io.*;
import java.util.Arrays;

/**
 * CommitLatency ZOOKEEPER TABLE PER_SECOND SECONDS CLIENT...: Visibility of rows that a database's command-line client
 * inserts into its own TABLE, each in a transaction of its own. The time includes that of the commit.
 */
public class CommitLatency {
  public static void main(String[] args) throws Exception {
    ProcessBuilder command = new ProcessBuilder(Arrays.copyOfRange(args, 4, args.length));
    Process client = command.redirectError(ProcessBuilder.Redirect.INHERIT).start();
    Writer statements = client.outputWriter();
    BufferedReader answers = client.inputReader();
    Visibility.measure(args[0], args[1], Integer.parseInt(args[2]), Integer.parseInt(args[3]), id -> {
      statements.write("INSERT INTO " + args[1] + " (id, sku) VALUES (" + id + ", 'SKU-" + id + "'); SELECT 1;\n");
      statements.flush();
      // Otherwise statements could queue up in the pipe, and their wait there would count.
      if (answers.readLine() == null) throw new EOFException("the client has ended");
    });
  }
}
