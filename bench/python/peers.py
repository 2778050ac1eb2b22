"""`peers.py ENGINE JOB INPUT OUTPUT` does one job, and prints its seconds without the import."""

import importlib
import sys
import time

PAYMENT = ["id", "cents", "currency", "at", "payer", "payee", "status"]


def polars(pl, job, source, target):
    if job == "invoices":
        money = pl.Decimal(18, 2)
        schema = {"id": pl.String, "booked": pl.Date, "due": pl.Date, "net": money, "tax": money}
        gross = (pl.col("net") + pl.col("tax")).alias("gross")
        pl.scan_csv(source, schema=schema).with_columns(gross).sink_csv(target)
        return
    schema = dict.fromkeys(PAYMENT, pl.String) | {"cents": pl.Int64}
    cents, currency = pl.col("cents"), pl.col("currency")
    percent = pl.when(currency == "USD").then(92).when(currency == "GBP").then(117).otherwise(100)
    euros = (cents.sign() * ((cents.abs() * percent + 50) // 100)).alias("eur_cents")
    if job == "json-lines":
        pl.scan_ndjson(source, schema=schema).with_columns(euros).sink_ndjson(target)
    else:
        pl.scan_csv(source, schema=schema).with_columns(euros).sink_csv(target)


def duckdb(db, job, source, target):
    if job == "invoices":
        money = "DECIMAL(18, 2)"
        columns = {"id": "TEXT", "booked": "DATE", "due": "DATE", "net": money, "tax": money}
        added = "net + tax AS gross"
    else:
        columns = dict.fromkeys(PAYMENT, "TEXT") | {"cents": "BIGINT"}
        percent = "CASE currency WHEN 'USD' THEN 92 WHEN 'GBP' THEN 117 ELSE 100 END"
        added = f"(cents * {percent} + 50 * sign(cents)) // 100 AS eur_cents"
    if job == "json-lines":
        scan, kind = f"read_ndjson($1, columns = {columns})", "json"
    else:
        scan, kind = f"read_csv($1, columns = {columns}, header = true, auto_detect = false)", "csv"
    with db.connect(config={"autoinstall_known_extensions": False}) as connection:
        sql = f"COPY (SELECT *, {added} FROM {scan}) TO '{target}' (FORMAT {kind})"
        connection.execute(sql, [source])


engine, *arguments = sys.argv[1:]
module = importlib.import_module(engine)
began = time.perf_counter()
{"polars": polars, "duckdb": duckdb}[engine](module, *arguments)
print(time.perf_counter() - began, file=sys.stderr)
