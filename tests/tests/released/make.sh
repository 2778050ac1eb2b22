#!/usr/bin/env bash
# make.sh BINARY FOLDER [URL of an empty PostgreSQL database]
# Carries out FOLDER/runs, and keeps in FOLDER all that they leave.
set -euo pipefail
binary=$(realpath "$1") kept=$(realpath "$2") url=${3:-} kind=redb
# The tests restore it under a name of the same length.
top=$(realpath "$(mktemp -d)")
trap 'rm -r "$top"' EXIT
home=$top/$(printf '%*s' $((159 - ${#top})) | tr ' ' _)
mkdir -p "$home"/{in,out,history}
cd "$home"
printf %s "$home" > home

sales() {
    seq "$1" "$2" | awk -v format="$3" '{ printf format, $1, $1 % 3 ? "east" : "north", $1 % 10 * 25 }'
}
csv() {
    printf 'Sales\r\nID;Region;Cents\r\n'
    sales "$1" "$2" '%d;%s;%d\r\n' | sed -E 's/^(7|333|777);(.*);.*\r/\1;\2;n\/a\r/'
}
csv 1 1000 > in/sales.csv
csv 1 400 > in/short.csv
gzip --keep in/sales.csv
for part in 0 1 2; do csv $((part * 400 + 1)) $((part * 400 + 400)) > "in/part-$part.csv"; done
sales 1 1000 '{"id":%d,"region":"%s","cents":%d}\n' | paste -sd, | sed 's/.*/[&]/' > in/sales.json
sales 1 1000 '%04d%-5s%06d\n' > in/sales.dat
printf '%s\n' east,1 north,2 > in/fees.csv
printf '%s\n' 1,ann 2,bob 3,cy 4,dee 5,eve > in/letters.csv
cat > in/tables.sql <<SQL
CREATE TABLE rates (region TEXT, rate BIGINT);
CREATE TABLE sales (id BIGINT PRIMARY KEY, region TEXT, cents BIGINT);
CREATE TABLE loaded (id BIGINT, region TEXT, cents BIGINT);
INSERT INTO rates VALUES ('east', 2), ('north', 3);
INSERT INTO sales VALUES $(sales 1 1000 "(%d,'%s',%d)\n" | paste -sd,);
SQL

if [[ $url ]]; then
    export BATCH_STORE=$url DATABASE_URL=$url
    kind=postgres
    psql --quiet --file in/tables.sql "$url"
else
    export BATCH_STORE=store.redb
    sqlite3 data.db < in/tables.sql
fi
# A run keeps the stamps only of inputs that have been left alone for a while.
sleep 3

set -f
id=0
while read -r code arguments; do
    id=$((id + 1))
    BROKEN=1 "$binary" run $arguments && ended=0 || ended=$?
    [[ $ended == "$code" ]]
done < "$kept/runs"
"$binary" submit copy --input in/short.csv --output out/served.csv
"$binary" submit STOP
"$binary" serve --listen 127.0.0.1:0
"$binary" submit copy --input in/short.csv --output out/cancelled.csv
"$binary" cancel 3
"$binary" submit copy --input in/sales.csv --output out/queued.csv --roll 600 --chunk-size 250

"$binary" --json status > history/status
"$binary" --json requests > history/requests
for id in $(seq $((id + 1))); do
    "$binary" --json show "$id" > "history/show $id"
    "$binary" --json rejects "$id" > "history/rejects $id"
done
"$binary" rejects 3 --export > exported-rejects
[[ -z $url ]] || pg_dump --rows-per-insert 1000 --no-owner "$url" | grep -v '^\\' > dump.sql
tar --create --sort name --owner 0 --group 0 . | gzip --best > "$kept/$kind.tar.gz"

# What this build goes on to tell services is what every later one must.
while read -r code arguments; do
    [[ $code == [03] ]] || "$binary" run $arguments
done < "$kept/runs"
LC_ALL=C sort --unique told > "$kept/$kind.told"
