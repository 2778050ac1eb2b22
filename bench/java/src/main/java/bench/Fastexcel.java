package bench;

import java.io.FileOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.dhatim.fastexcel.Workbook;
import org.dhatim.fastexcel.reader.ReadableWorkbook;

/** `Fastexcel INPUT OUTPUT` copies plain payments between CSV and xlsx, and prints its seconds without the JVM's start. */
public final class Fastexcel {
    public static void main(String[] arguments) throws Exception {
        long began = System.nanoTime();
        if (arguments[0].endsWith(".xlsx")) {
            read(Path.of(arguments[0]), Path.of(arguments[1]));
        } else {
            write(Path.of(arguments[0]), Path.of(arguments[1]));
        }
        System.err.println((System.nanoTime() - began) / 1e9);
    }

    private static void read(Path input, Path output) throws Exception {
        try (var book = new ReadableWorkbook(input.toFile()); var out = Files.newBufferedWriter(output)) {
            for (var rows = book.getFirstSheet().openStream().iterator(); rows.hasNext(); ) {
                var row = rows.next();
                for (int at = 0; at < Formats.NAMES.length; at++) {
                    out.append(row.getCell(at).getRawValue()).append(at + 1 < Formats.NAMES.length ? ',' : '\n');
                }
            }
        }
    }

    private static void write(Path input, Path output) throws Exception {
        try (var in = Files.newBufferedReader(input); var out = new FileOutputStream(output.toFile());
                var book = new Workbook(out, "bench", "1.0")) {
            var sheet = book.newWorksheet("Payments");
            String line;
            for (int row = 0; (line = in.readLine()) != null; row++) {
                var cells = line.split(",");
                for (int at = 0; at < cells.length; at++) {
                    if (at == 1 && row > 0) {
                        sheet.value(row, at, Long.parseLong(cells[at]));
                    } else {
                        sheet.inlineString(row, at, cells[at]);
                    }
                }
                if (row % 1000 == 0) {
                    sheet.flush();
                }
            }
        }
    }
}
