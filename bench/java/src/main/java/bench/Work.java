package bench;

import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.function.Function;

/** What both frameworks are asked to do, and the arithmetic that they share. */
record Work(String job, File input, File output) {
    static final String DATABASE = System.getenv("JDBC_URL");
    static final int CHUNK = 1000;
    static final int THREADS = 2;
    static final int SKIP_LIMIT = Integer.getInteger("skip", 0);
    static final String HEADER = "id,cents,currency,at,payer,payee,status,eur_cents";
    static final String INSERT = "INSERT INTO payments VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
    static final Charset SHIFT_JIS = Charset.forName("windows-31j");

    record Payment(String id, long cents, String currency, String at, String payer, String payee, String status) {
        static Payment of(String[] cells) {
            return new Payment(cells[0], Long.parseLong(cells[1]), cells[2], cells[3], cells[4], cells[5], cells[6]);
        }
    }

    interface Row {
        String line();
    }

    record Converted(Payment payment, long euros) implements Row {
        static Converted of(ResultSet row) throws SQLException {
            var payment = new Payment(row.getString(1), row.getLong(2), row.getString(3), row.getString(4),
                    row.getString(5), row.getString(6), row.getString(7));
            return new Converted(payment, row.getLong(8));
        }

        void bind(PreparedStatement insert) throws SQLException {
            insert.setString(1, payment.id);
            insert.setLong(2, payment.cents);
            insert.setString(3, payment.currency);
            insert.setString(4, payment.at);
            insert.setString(5, payment.payer);
            insert.setString(6, payment.payee);
            insert.setString(7, payment.status);
            insert.setLong(8, euros);
        }

        public String line() {
            return cell(payment.id) + ',' + payment.cents + ',' + cell(payment.currency) + ',' + cell(payment.at) + ','
                    + cell(payment.payer) + ',' + cell(payment.payee) + ',' + cell(payment.status) + ',' + euros;
        }
    }

    /** Widths are in bytes, so the line is read as Latin-1 and each field decoded by itself. */
    record Movement(String day, String branch, String customer, long yen) {
        static Movement of(String line) {
            byte[] bytes = line.getBytes(StandardCharsets.ISO_8859_1);
            return new Movement(line.substring(0, 8), new String(bytes, 8, 12, SHIFT_JIS).stripTrailing(),
                    new String(bytes, 20, 20, SHIFT_JIS).stripTrailing(), Long.parseLong(line.substring(40, 49).trim()));
        }

        boolean isWith(Movement other) {
            return other != null && day.equals(other.day) && branch.equals(other.branch);
        }

        Row total(long count, long sum) {
            return () -> day + ',' + branch + ',' + count + ',' + sum;
        }
    }

    static String cell(String text) {
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c == ',' || c == '"' || c == '\n' || c == '\r') {
                return '"' + text.replace("\"", "\"\"") + '"';
            }
        }
        return text;
    }

    static Row convert(Payment payment) {
        long percent = switch (payment.currency) {
            case "USD" -> 92;
            case "GBP" -> 117;
            default -> 100;
        };
        return new Converted(payment, (payment.cents * percent + 50 * Long.signum(payment.cents)) / 100);
    }

    static Row grind(Payment payment) {
        long hash = payment.cents;
        for (long n = 0; n < 2000; n++) {
            hash = (Long.rotateLeft(hash, 5) ^ n) * 31;
        }
        String line = Long.toUnsignedString(hash);
        return () -> line;
    }

    Function<Payment, Row> mapper() {
        return job.equals("heavy") ? Work::grind : Work::convert;
    }

    boolean hasHeader() {
        return job.equals("convert") || job.equals("export");
    }

    Charset charset() {
        return job.equals("report") ? SHIFT_JIS : StandardCharsets.UTF_8;
    }

    /** From a folder to a folder, each file is a partition. */
    boolean isPartitioned() {
        return output.isDirectory();
    }

    File[] inputs() {
        File[] files = input.isDirectory() ? input.listFiles() : new File[] {input};
        Arrays.sort(files);
        return files;
    }

    Work partition(String name) {
        return new Work(job, new File(input, name), new File(output, name));
    }

    interface Launch {
        boolean completes(Work work, String instance) throws Exception;
    }

    /** Runs the job, and prints the seconds since the JVM's start; with -Dwarm, then those of one more run. */
    static void time(String[] arguments, Launch launch) throws Exception {
        var work = new Work(arguments[0], new File(arguments[1]), new File(arguments[2]));
        String instance = System.getProperty("instance", "" + System.nanoTime());
        boolean completed = launch.completes(work, instance);
        double cold = ManagementFactory.getRuntimeMXBean().getUptime() / 1e3, warm = Double.NaN;
        if (completed && Boolean.getBoolean("warm")) {
            if (work.job.equals("load")) {
                try (var connection = DriverManager.getConnection(DATABASE)) {
                    connection.createStatement().execute("TRUNCATE payments");
                }
            }
            long began = System.nanoTime();
            completed = launch.completes(work, instance + " again");
            warm = (System.nanoTime() - began) / 1e9;
        }
        System.err.println(cold + " " + warm);
        System.exit(completed ? 0 : 1);
    }
}
