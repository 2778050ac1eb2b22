package bench;

import bench.Work.Payment;
import bench.Work.Row;
import java.io.File;
import java.nio.charset.StandardCharsets;
import javax.xml.stream.XMLEventFactory;
import javax.xml.stream.XMLStreamException;
import javax.xml.transform.Result;
import javax.xml.transform.Source;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.springframework.batch.infrastructure.item.*;
import org.springframework.batch.infrastructure.item.avro.builder.*;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemWriterBuilder;
import org.springframework.batch.infrastructure.item.xml.builder.*;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.FileSystemResource;
import org.springframework.oxm.Marshaller;
import org.springframework.oxm.Unmarshaller;
import org.springframework.util.xml.StaxUtils;

/** Spring Batch's readers and writers of XML and Avro, with mappers by hand in place of JAXB. */
final class Formats {
    static final String[] NAMES = {"id", "cents", "currency", "at", "payer", "payee", "status"};
    private static final org.apache.avro.Schema SCHEMA = SchemaBuilder.record("Record").namespace("batch").fields()
            .requiredString("id").requiredLong("cents").requiredString("currency").requiredString("at")
            .requiredString("payer").requiredString("payee").requiredString("status").endRecord();
    private static final ByteArrayResource SCHEMA_TEXT = new ByteArrayResource(SCHEMA.toString().getBytes(StandardCharsets.UTF_8));

    record Cells(String[] texts) implements Row {
        static Cells of(Payment p) {
            return new Cells(new String[] {p.id(), Long.toString(p.cents()), p.currency(), p.at(), p.payer(), p.payee(), p.status()});
        }

        public String line() {
            var line = new StringBuilder();
            for (var text : texts) {
                line.append(line.isEmpty() ? "" : ",").append(Work.cell(text));
            }
            return line.toString();
        }

        GenericRecord record() {
            var record = new GenericData.Record(SCHEMA);
            for (int at = 0; at < texts.length; at++) {
                record.put(at, at == 1 ? (Object) Long.parseLong(texts[at]) : texts[at]);
            }
            return record;
        }
    }

    static ItemStreamReader<Row> reader(File input, ItemStreamReader<Payment> csv) {
        var file = new FileSystemResource(input);
        if (input.getName().endsWith(".xml")) {
            return new StaxEventItemReaderBuilder<Row>().name("xml").resource(file).addFragmentRootElements("payment")
                    .unmarshaller(new Xml()).build();
        } else if (input.getName().endsWith(".avro")) {
            var records = new AvroItemReaderBuilder<GenericRecord>().name("avro").resource(file).schema(SCHEMA_TEXT).build();
            return new Mapped<>(records, record -> {
                var texts = new String[NAMES.length];
                java.util.Arrays.setAll(texts, at -> record.get(at).toString());
                return new Cells(texts);
            });
        }
        return new Mapped<>(csv, Cells::of);
    }

    static ItemWriter<Row> writer(File output) {
        var file = new FileSystemResource(output);
        if (output.getName().endsWith(".xml")) {
            return new StaxEventItemWriterBuilder<Row>().name("xml").resource(file).rootTagName("payments").marshaller(new Xml()).build();
        } else if (output.getName().endsWith(".avro")) {
            var records = new AvroItemWriterBuilder<GenericRecord>().name("avro").resource(file).schema(SCHEMA_TEXT).type(GenericRecord.class).build();
            return new ItemStreamWriter<>() {
                public void open(ExecutionContext context) {
                    records.open(context);
                }

                public void write(Chunk<? extends Row> rows) throws Exception {
                    records.write(new Chunk<>(rows.getItems().stream().map(row -> ((Cells) row).record()).toList()));
                }

                public void close() {
                    records.close();
                }
            };
        }
        return new FlatFileItemWriterBuilder<Row>().name("rows").resource(file).lineAggregator(Row::line)
                .headerCallback(out -> out.write(String.join(",", NAMES))).build();
    }

    private record Mapped<T>(ItemStreamReader<T> items, java.util.function.Function<T, Row> mapper) implements ItemStreamReader<Row> {
        public Row read() throws Exception {
            T item = items.read();
            return item == null ? null : mapper.apply(item);
        }

        public void open(ExecutionContext context) {
            items.open(context);
        }

        public void update(ExecutionContext context) {
            items.update(context);
        }

        public void close() {
            items.close();
        }
    }

    private static final class Xml implements Marshaller, Unmarshaller {
        private final XMLEventFactory events = XMLEventFactory.newInstance();

        public boolean supports(Class<?> type) {
            return true;
        }

        public Object unmarshal(Source source) throws java.io.IOException {
            var reader = StaxUtils.getXMLEventReader(source);
            var texts = new String[NAMES.length];
            try {
                for (int at = -1; at < texts.length; ) {
                    if (reader.nextEvent().isStartElement() && at++ >= 0) {
                        texts[at - 1] = reader.nextEvent().asCharacters().getData();
                    }
                }
            } catch (XMLStreamException error) {
                throw new java.io.IOException(error);
            }
            return new Cells(texts);
        }

        public void marshal(Object row, Result result) throws java.io.IOException {
            var writer = StaxUtils.getXMLEventWriter(result);
            try {
                writer.add(events.createStartElement("", "", "payment"));
                for (int at = 0; at < NAMES.length; at++) {
                    writer.add(events.createStartElement("", "", NAMES[at]));
                    writer.add(events.createCharacters(((Cells) row).texts[at]));
                    writer.add(events.createEndElement("", "", NAMES[at]));
                }
                writer.add(events.createEndElement("", "", "payment"));
            } catch (XMLStreamException error) {
                throw new java.io.IOException(error);
            }
        }
    }
}
