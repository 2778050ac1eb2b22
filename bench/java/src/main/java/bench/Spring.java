package bench;

import bench.Work.*;
import com.zaxxer.hikari.HikariDataSource;
import java.util.Arrays;
import java.util.Map;
import java.util.TreeMap;
import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.JobInterruptedException;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.JobParametersBuilder;
import org.springframework.batch.core.launch.support.TaskExecutorJobOperator;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.repository.support.JdbcJobRepositoryFactoryBean;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.StepExecution;
import org.springframework.batch.core.step.builder.ChunkOrientedStepBuilder;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.*;
import org.springframework.batch.infrastructure.item.database.builder.*;
import org.springframework.batch.infrastructure.item.file.*;
import org.springframework.batch.infrastructure.item.file.builder.*;
import org.springframework.batch.infrastructure.item.file.separator.DefaultRecordSeparatorPolicy;
import org.springframework.batch.infrastructure.item.file.transform.DelimitedLineTokenizer;
import org.springframework.batch.infrastructure.item.support.SingleItemPeekableItemReader;
import org.springframework.batch.infrastructure.repeat.RepeatStatus;
import org.springframework.core.io.ClassPathResource;
import org.springframework.core.io.FileSystemResource;
import org.springframework.core.io.Resource;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;

/** Spring Batch's own readers and writers, with mappers by hand and no application context. */
public final class Spring {
    private final HikariDataSource database = new HikariDataSource();
    private final JdbcTransactionManager transactions = new JdbcTransactionManager(database);
    private final TaskExecutorJobOperator operator = new TaskExecutorJobOperator();
    private final JobRepository repository;

    public static void main(String[] arguments) throws Exception {
        Work.time(arguments, new Spring()::completes);
    }

    private Spring() throws Exception {
        database.setJdbcUrl(Work.DATABASE);
        database.setMinimumIdle(1);
        if (Boolean.getBoolean("schema")) {
            var schema = new ClassPathResource("org/springframework/batch/core/schema-postgresql.sql");
            new ResourceDatabasePopulator(schema).execute(database);
        }
        var factory = new JdbcJobRepositoryFactoryBean();
        factory.setDataSource(database);
        factory.setTransactionManager(transactions);
        factory.afterPropertiesSet();
        repository = factory.getObject();
        operator.setJobRepository(repository);
        operator.setJobRegistry(new MapJobRegistry());
        operator.afterPropertiesSet();
    }

    private boolean completes(Work work, String instance) throws Exception {
        var builder = new JobBuilder(work.job(), repository);
        Job job = work.job().equals("hello")
                ? builder.start(print("hello")).next(print("world")).build()
                : builder.start(work.isPartitioned() ? partitioned(work) : step(work)).build();
        var parameters = new JobParametersBuilder().addString("instance", instance).toJobParameters();
        return operator.start(job, parameters).getStatus() == BatchStatus.COMPLETED;
    }

    private Step print(String word) {
        return new StepBuilder(word, repository).tasklet((contribution, context) -> {
            System.out.println(word);
            return RepeatStatus.FINISHED;
        }, transactions).build();
    }

    private Step partitioned(Work work) {
        Map<String, ExecutionContext> files = new TreeMap<>();
        for (var file : work.inputs()) {
            files.put(file.getName(), new ExecutionContext(Map.of("file", file.getName())));
        }
        // What step scope would do, without its proxies.
        Step worker = new Step() {
            public String getName() {
                return "work";
            }

            public void execute(StepExecution execution) throws JobInterruptedException {
                step(work.partition(execution.getExecutionContext().getString("file"))).execute(execution);
            }
        };
        var threads = new ThreadPoolTaskExecutor();
        threads.setCorePoolSize(Work.THREADS);
        threads.initialize();
        return new StepBuilder("all", repository).partitioner("work", size -> files).step(worker).taskExecutor(threads).build();
    }

    private Step step(Work work) {
        return switch (work.job()) {
            case "report" -> this.<Row>chunks().reader(new Totals(work)).writer(file(work)).build();
            case "export" -> this.<Row>chunks().reader(table()).writer(file(work)).build();
            case "reformat" -> this.<Row>chunks()
                    .reader(Formats.reader(work.input(), payments(work)))
                    .writer(Formats.writer(work.output())).build();
            default -> {
                var step = this.<Payment>chunks().reader(payments(work)).processor(work.mapper()::apply)
                        .writer(work.job().equals("load") ? inserts() : file(work));
                yield (Work.SKIP_LIMIT == 0 ? step
                        : step.faultTolerant().skip(FlatFileParseException.class).skipLimit(Work.SKIP_LIMIT)).build();
            }
        };
    }

    private <T> ChunkOrientedStepBuilder<T, Row> chunks() {
        return new StepBuilder("work", repository).<T, Row>chunk(Work.CHUNK).transactionManager(transactions);
    }

    private static ItemStreamReader<Payment> payments(Work work) {
        var tokenizer = new DelimitedLineTokenizer();
        var reader = new FlatFileItemReaderBuilder<Payment>().name("payments").linesToSkip(1)
                .resource(new FileSystemResource(work.input()))
                .lineMapper((line, number) -> Payment.of(tokenizer.tokenize(line).getValues()));
        // Quoted line breaks cost a look at every line, so only a file that has them pays.
        if (Boolean.getBoolean("multiline")) {
            reader.recordSeparatorPolicy(new DefaultRecordSeparatorPolicy());
        }
        if (!work.input().isDirectory()) {
            return reader.build();
        }
        var files = Arrays.stream(work.inputs()).map(FileSystemResource::new).toArray(Resource[]::new);
        return new MultiResourceItemReaderBuilder<Payment>().name("files").resources(files).delegate(reader.build()).build();
    }

    private static ItemWriter<Row> file(Work work) {
        var writer = new FlatFileItemWriterBuilder<Row>().name("rows").resource(new FileSystemResource(work.output()))
                .encoding(work.charset().name()).lineAggregator(Row::line);
        return (work.hasHeader() ? writer.headerCallback(out -> out.write(Work.HEADER)) : writer).build();
    }

    private ItemWriter<Row> inserts() {
        var writer = new JdbcBatchItemWriterBuilder<Row>().dataSource(database).sql(Work.INSERT).assertUpdates(false)
                .itemPreparedStatementSetter((row, insert) -> ((Converted) row).bind(insert)).build();
        writer.afterPropertiesSet();
        return writer;
    }

    private ItemReader<Row> table() {
        return new JdbcCursorItemReaderBuilder<Row>().name("table").dataSource(database).connectionAutoCommit(false)
                .sql("SELECT * FROM payments ORDER BY id").fetchSize(Work.CHUNK)
                .rowMapper((row, number) -> Converted.of(row)).build();
    }

    /** The control break. */
    private static final class Totals implements ItemStreamReader<Row> {
        private final SingleItemPeekableItemReader<Movement> movements;

        Totals(Work work) {
            movements = new SingleItemPeekableItemReader<>(new FlatFileItemReaderBuilder<Movement>().name("movements")
                    .resource(new FileSystemResource(work.input())).encoding("ISO-8859-1")
                    .lineMapper((line, number) -> Movement.of(line)).build());
        }

        public Row read() throws Exception {
            Movement first = movements.peek();
            long count = 0, sum = 0;
            for (; first != null && first.isWith(movements.peek()); count++) {
                sum += movements.read().yen();
            }
            return first == null ? null : first.total(count, sum);
        }

        public void open(ExecutionContext context) {
            movements.open(context);
        }

        public void update(ExecutionContext context) {
            movements.update(context);
        }

        public void close() {
            movements.close();
        }
    }
}
