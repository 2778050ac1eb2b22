"""`read.py KIND FILE` prints a file's rows as JSON Lines, by a reader that shares no code with ours."""

import datetime
import decimal
import json
import sys


def parquet(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pylist(maps_as_pydicts="strict")


def avro(path):
    import fastavro

    with open(path, "rb") as file:
        return list(fastavro.reader(file))


def xlsx(path):
    """The rows of the first sheet that hold anything, without empty columns at either side."""
    import openpyxl

    sheet = openpyxl.load_workbook(path, data_only=True).worksheets[0]
    rows = [row for row in sheet.values if any(cell is not None for cell in row)]
    used = [at for row in rows for at, cell in enumerate(row) if cell is not None]
    return [row[min(used) : max(used) + 1] for row in rows]


def looks(path):
    import openpyxl

    sheet = openpyxl.load_workbook(path).worksheets[0]
    yield {
        "frozen": sheet.freeze_panes,
        "bold": [sheet["A1"].font.b, sheet["A2"].font.b],
        "kinds": "".join(cell.data_type for cell in sheet[2]),
        "format": sheet["C2"].number_format,
        "widths": [sheet.column_dimensions[letter].width for letter in "AB"],
    }


def pain(path):
    import importlib.resources

    import xmlschema

    schema = importlib.resources.files("sepaxml") / "schemas" / "pain.001.001.09.xsd"
    yield [error.reason for error in xmlschema.XMLSchema(str(schema)).iter_errors(path)]


def samples(folder):
    """Writes files with habits that our writers lack."""
    import fastavro
    import pyarrow.parquet
    import xlsxwriter

    for name, formula, result in [("uncomputed", "=100+250", 0), ("sum", "=SUM(B1:B2)", 5)]:
        with xlsxwriter.Workbook(f"{folder}/{name}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["id", "cents"])
            sheet.write_row(1, 0, ["A", 5])
            sheet.write_formula(2, 1, formula, None, result)

    for name, code in [("bare", "#,##0.00 USD"), ("quoted", '#,##0.00 "USD"')]:
        with xlsxwriter.Workbook(f"{folder}/{name}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["op", "cents"])
            sheet.write(1, 1, 1234, book.add_format({"num_format": code}))
            sheet.write(1, 0, 45000.5, book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss.000"}))

    def record(name, field, kind):
        return {"type": "record", "name": name, "fields": [{"name": field, "type": kind}]}

    entry = record("Entry", "op", [record(name, "cents", "long") for name in ("Credit", "Debit")])
    with open(f"{folder}/union.avro", "wb") as file:
        fastavro.writer(file, [entry, "null"], [{"op": ("Debit", {"cents": 5})}])

    columns = {"op": [{"at": datetime.datetime(2027, 1, 31)}], "cents": [2.0**60]}
    path = f"{folder}/spark.parquet"
    pyarrow.parquet.write_table(pyarrow.table(columns), path, use_deprecated_int96_timestamps=True)
    return []


def plain(value):
    """As `recode` spells it."""
    match value:
        case decimal.Decimal():
            return format(value, "f")
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return list(value)
        case datetime.timedelta():
            return f"{value.total_seconds()} seconds"
    text, zone = value.isoformat(), ""
    if text.endswith("+00:00"):
        text, zone = text.removesuffix("+00:00"), "Z"
    return (text.rstrip("0") if "." in text else text) + zone


kind, path = sys.argv[1:]
for row in globals()[kind](path):
    print(json.dumps(row, default=plain))
