package bench;

import bench.Work.*;
import com.univocity.parsers.csv.CsvParser;
import com.univocity.parsers.csv.CsvParserSettings;
import jakarta.batch.api.AbstractBatchlet;
import jakarta.batch.api.BatchProperty;
import jakarta.batch.api.chunk.AbstractItemReader;
import jakarta.batch.api.chunk.AbstractItemWriter;
import jakarta.batch.api.chunk.ItemProcessor;
import jakarta.batch.runtime.BatchRuntime;
import jakarta.batch.runtime.BatchStatus;
import jakarta.inject.Inject;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.*;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.jberet.job.model.JobBuilder;
import org.jberet.job.model.StepBuilder;
import org.jberet.operations.AbstractJobOperator;
import org.jberet.runtime.JobExecutionImpl;
import org.jberet.spi.JobOperatorContext;

/** JBeret on Java SE. It has no readers or writers of its own; these parse with univocity. */
public final class Jberet {
    private static volatile Work work;

    public static void main(String[] arguments) throws Exception {
        Work.time(arguments, Jberet::completes);
    }

    private static boolean completes(Work wanted, String instance) throws Exception {
        work = wanted;
        var operator = (AbstractJobOperator) JobOperatorContext.getJobOperatorContext().getJobOperator();
        var job = new JobBuilder(work.job()).restartable(true);
        if (work.job().equals("hello")) {
            job.step(new StepBuilder("greet").batchlet(Print.class.getName()).next("world").build());
            job.step(new StepBuilder("world").batchlet(Print.class.getName()).build());
        } else {
            job.step(step());
        }
        // A restart needs the job's definition as XML, and the id of the execution that failed.
        Path failed = Path.of("jberet-" + instance);
        long id = Files.exists(failed) ? operator.restart(Long.parseLong(Files.readString(failed)), new Properties())
                : System.getProperty("instance") != null ? operator.start("convert", new Properties())
                : operator.start(job.build(), new Properties());
        var execution = (JobExecutionImpl) BatchRuntime.getJobOperator().getJobExecution(id);
        execution.awaitTermination(1, TimeUnit.HOURS);
        if (execution.getBatchStatus() != BatchStatus.COMPLETED) {
            Files.writeString(failed, "" + id);
        }
        return execution.getBatchStatus() == BatchStatus.COMPLETED;
    }

    private static org.jberet.job.model.Step step() {
        String[] file = {"file", "#{partitionPlan['file']}"};
        var step = new StepBuilder("work").itemCount(Work.CHUNK).reader(Reader.class.getName(), file)
                .processor(Mapper.class.getName()).writer(Writer.class.getName(), file);
        if (Work.SKIP_LIMIT > 0) {
            step.skipLimit(Work.SKIP_LIMIT).skippableExceptionsInclude(List.of(NumberFormatException.class.getName()));
        }
        if (work.isPartitioned()) {
            List<Properties> plan = new ArrayList<>();
            for (File input : work.inputs()) {
                plan.add(new Properties());
                plan.get(plan.size() - 1).setProperty("file", input.getName());
            }
            step.partitionPlan(plan.size(), Work.THREADS, plan);
        }
        return step.build();
    }

    private static Work share(String file) {
        return work.isPartitioned() ? work.partition(file) : work;
    }

    public static class Print extends AbstractBatchlet {
        public String process() {
            System.out.println("hello");
            return null;
        }
    }

    public static class Mapper implements ItemProcessor {
        private final Function<Payment, Row> mapper = work.mapper();

        public Object processItem(Object item) {
            return item instanceof Payment payment ? mapper.apply(payment) : item;
        }
    }

    /** Its checkpoint is a count of items, which a restart passes over. */
    public static class Reader extends AbstractItemReader {
        @Inject @BatchProperty String file;
        private Callable<Object> next;
        private AutoCloseable source = () -> {};
        private long count;

        public void open(Serializable checkpoint) throws Exception {
            Work share = share(file);
            next = switch (share.job()) {
                case "export" -> table();
                case "report" -> totals(share.input());
                default -> rows(List.of(share.inputs()).iterator());
            };
            for (; checkpoint != null && count < (Long) checkpoint; count++) {
                next.call();
            }
        }

        private Callable<Object> rows(Iterator<File> files) {
            var settings = new CsvParserSettings();
            settings.setHeaderExtractionEnabled(true);
            settings.setReadInputOnSeparateThread(false);
            settings.setInputBufferSize(1 << 16);
            settings.trimValues(false);
            var parser = new CsvParser(settings);
            parser.beginParsing(files.next(), StandardCharsets.UTF_8);
            return () -> {
                String[] cells;
                while ((cells = parser.parseNext()) == null && files.hasNext()) {
                    parser.beginParsing(files.next(), StandardCharsets.UTF_8);
                }
                return cells;
            };
        }

        private Callable<Object> table() throws SQLException {
            Connection connection = DriverManager.getConnection(Work.DATABASE);
            source = connection;
            connection.setAutoCommit(false);
            var select = connection.prepareStatement("SELECT * FROM payments ORDER BY id");
            select.setFetchSize(Work.CHUNK);
            ResultSet rows = select.executeQuery();
            return () -> rows.next() ? Converted.of(rows) : null;
        }

        private Callable<Object> totals(File input) throws IOException {
            var lines = Files.newBufferedReader(input.toPath(), StandardCharsets.ISO_8859_1);
            source = lines;
            Movement[] ahead = {Movement.of(lines.readLine())};
            return () -> {
                Movement first = ahead[0];
                long movements = 0, sum = 0;
                for (; first != null && first.isWith(ahead[0]); movements++) {
                    sum += ahead[0].yen();
                    String line = lines.readLine();
                    ahead[0] = line == null ? null : Movement.of(line);
                }
                return first == null ? null : first.total(movements, sum);
            };
        }

        public Object readItem() throws Exception {
            Object item = next.call();
            count++;
            return item instanceof String[] cells ? Payment.of(cells) : item;
        }

        public Serializable checkpointInfo() {
            return count;
        }

        public void close() throws Exception {
            source.close();
        }
    }

    /** Its checkpoint is the file's length, which a restart cuts it back to. */
    public static class Writer extends AbstractItemWriter {
        @Inject @BatchProperty String file;
        private RandomAccessFile out;
        private PreparedStatement insert;

        public void open(Serializable checkpoint) throws Exception {
            if (work.job().equals("load")) {
                insert = DriverManager.getConnection(Work.DATABASE).prepareStatement(Work.INSERT);
                insert.getConnection().setAutoCommit(false);
                return;
            }
            out = new RandomAccessFile(share(file).output(), "rw");
            out.setLength(checkpoint == null ? 0 : (Long) checkpoint);
            out.seek(out.length());
            if (checkpoint == null && work.hasHeader()) {
                out.writeBytes(Work.HEADER + "\n");
            }
        }

        public void writeItems(List<Object> rows) throws Exception {
            if (insert != null) {
                for (Object row : rows) {
                    ((Converted) row).bind(insert);
                    insert.addBatch();
                }
                insert.executeBatch();
                insert.getConnection().commit();
                return;
            }
            var text = new StringBuilder(rows.size() * 100);
            rows.forEach(row -> text.append(((Row) row).line()).append('\n'));
            out.write(text.toString().getBytes(work.charset()));
        }

        public Serializable checkpointInfo() throws IOException {
            return out == null ? 0 : out.getFilePointer();
        }

        public void close() throws Exception {
            AutoCloseable target = out == null ? insert.getConnection() : out;
            target.close();
        }
    }
}
