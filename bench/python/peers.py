"""`peers.py ENGINE JOB INPUT OUTPUT` does one job, and prints its seconds without the import."""

import importlib
import os
import sys
import time

PAYMENT = ["id", "cents", "currency", "at", "payer", "payee", "status"]
QUERIES = {
    # The ids rise, so this is a stable sort.
    "sort": "FROM {} ORDER BY payer, id",
    "totals": "SELECT payer, count(*) AS count, sum(cents) AS cents FROM {} GROUP BY 1 ORDER BY 1",
    "join": "SELECT id, cents, payer, customer, branch FROM {} "
    "JOIN read_csv('holders.csv', all_varchar = true, header = true) ON payer = account",
}


def polars(pl, job, source, target):
    if job in QUERIES:
        polars_query(pl, job, source, target)
        return
    if job == "reformat":
        polars_reformat(pl, source, target)
        return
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


def polars_reformat(pl, source, target):
    if source.endswith(".xlsx"):
        pl.read_excel(source).write_csv(target)
    elif source.endswith(".parquet"):
        pl.scan_parquet(source).sink_csv(target)
    else:
        schema = dict.fromkeys(PAYMENT, pl.String) | {"cents": pl.Int64}
        pl.scan_csv(source, schema=schema).sink_parquet(target)


def polars_query(pl, job, source, target):
    rows = pl.scan_csv(source, schema=dict.fromkeys(PAYMENT, pl.String) | {"cents": pl.Int64})
    if job == "sort":
        rows = rows.sort("payer", maintain_order=True)
    elif job == "totals":
        rows = rows.group_by("payer").agg(pl.len().alias("count"), pl.sum("cents")).sort("payer")
    else:
        holders = pl.scan_csv("holders.csv", infer_schema=False)
        rows = rows.select("id", "cents", "payer").join(holders, left_on="payer", right_on="account")
    rows.sink_csv(target)


def duckdb_query(db, job, source, target):
    columns = dict.fromkeys(PAYMENT, "TEXT") | {"cents": "BIGINT"}
    scan = f"read_csv('{source}', columns = {columns}, header = true, auto_detect = false)"
    # With 256 MB it runs out of memory on 30 million rows.
    memory = "256MB" if os.path.getsize(source) < 10**9 else "1GB"
    with db.connect(config={"autoinstall_known_extensions": False, "memory_limit": memory}) as on:
        on.execute(f"COPY ({QUERIES[job].format(scan)}) TO '{target}' (FORMAT csv)")


def duckdb(db, job, source, target):
    if job in QUERIES:
        duckdb_query(db, job, source, target)
        return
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
