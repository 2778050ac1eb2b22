use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::thread;

use batch_tests::postgres::{Server, url_at};
use batch_tests::program::payments;
use batch_tests::{assert_mentions, free_port};

use super::Site;
use crate::connect;
use crate::faults::{LOAD, PAYMENTS};

const URL: &str = "postgres://test@127.0.0.1:PORT/postgres";
const CLERK: &str = "postgres://clerk@127.0.0.1:PORT/postgres";

fn with_clerk() -> Site {
    let mut site = Site::new();
    site.server.run(r"CREATE ROLE clerk LOGIN SUPERUSER PASSWORD 'op:en\sesame'");
    site.admit("host all clerk all scram-sha-256");
    site
}

#[test]
fn parameters_come_from_where_psql_takes_them() {
    let site = Site::new();
    site.server.run("CREATE DATABASE other");
    site.demo.write(
        ".pg_service.conf",
        format!(
            "# ours\n[first]\ndbname=none\n\n[ledger]\nhost=127.0.0.1\nport={}\nuser=test\ndbname=other\n",
            site.server.port
        ),
    );
    let all =
        [("PGHOST", "127.0.0.1"), ("PGPORT", "PORT"), ("PGUSER", "test"), ("PGDATABASE", "other")];
    let closed = free_port();
    for (url, env) in [
        ("postgresql://", &all[..]),
        ("postgres://127.0.0.1/postgres", &all),
        ("postgres://test@/postgres?hostaddr=127.0.0.1&port=PORT", &[]),
        ("postgres://test@127.0.0.1/postgres?port=PORT&dbname=%6Fther", &[]),
        (&format!("postgres://test@127.0.0.1:{closed},127.0.0.1:PORT/postgres"), &[]),
        ("postgres://?service=ledger", &[("PGDATABASE", "postgres")]),
        ("postgres:///postgres", &[("PGSERVICE", "ledger")]),
        (&format!("{URL}?gssencmode=disable&client_encoding=LATIN1&keepalives_count=3"), &[]),
        (&format!("{URL}?gssencmode=prefer&fallback_application_name=x&connect_timeout=0"), &[]),
    ] {
        site.both_connect(url, env);
    }
    for (options, complaint) in [
        ("gssencmode=require", "sslmode=verify-full"),
        ("service=payroll", "[payroll]"),
        ("sslmod=require", "`sslmod`"),
        ("connect_timeout=soon", "whole number"),
        ("target_session_attrs=master", "prefer-standby"),
        ("hostaddr=127.0.0.1,127.0.0.1", "as many"),
        ("application_name=a%00", "zero byte"),
    ] {
        site.both_fail(&format!("{URL}?{options}"), &[], complaint);
    }
    site.both_fail(URL, &[("PGGSSENCMODE", "require")], "not supported");
}

#[test]
fn a_socket_needs_no_tls() {
    let site = Site::new();
    // The server listens on TCP alone.
    let (folder, port) = (site.demo.path(""), site.server.port);
    let socket = std::os::unix::net::UnixListener::bind(folder.join(format!(".s.PGSQL.{port}")));
    thread::spawn(move || {
        for client in socket.unwrap().incoming().flatten() {
            let server = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (from, to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut &from, &mut &to));
            thread::spawn(move || std::io::copy(&mut &server, &mut &client));
        }
    });
    let url = format!("postgres://test@/postgres?host={}&port=PORT", folder.display());
    site.both_connect(&url, &[("PGSSLMODE", "verify-full")]);
}

#[test]
fn the_password_file_is_read_as_psql_reads_it() {
    let site = with_clerk();
    site.both_fail(CLERK, &[], "~/.pgpass");
    let (port, right) = (site.server.port, r"op\:en\\sesame");
    for lines in [
        format!("127.0.0.1:{port}:postgres:clerk:{right}"),
        format!(
            "#*:*:*:*:no\n*:1:*:*:no\n\\*:*:*:*:no\n*:*:*:clerk\n*:*:*:*:{right}:more\r\n*:*:*:*:no"
        ),
    ] {
        site.write_private(".pgpass", lines);
        site.both_connect(CLERK, &[]);
        site.both_connect("postgres://clerk@/postgres?hostaddr=127.0.0.1&port=PORT", &[]);
    }
    site.both_fail(CLERK, &[("PGPASSWORD", "wrong")], "authentication failed");
    site.write_private("other", format!("db.test:*:*:*:{right}"));
    site.both_fail(CLERK, &[("PGPASSFILE", "other")], "asks for a password");
    site.both_connect(&format!("{CLERK}?host=db.test&hostaddr=127.0.0.1&passfile=other"), &[]);
    fs::set_permissions(site.demo.path(".pgpass"), fs::Permissions::from_mode(0o640)).unwrap();
    site.both_fail(CLERK, &[], "mode 0600");
}

#[test]
fn a_password_is_a_secret_wherever_it_comes_from() {
    let site = with_clerk();
    site.server.run(&format!(
        r"{PAYMENTS}; CREATE FUNCTION tell() RETURNS TRIGGER LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'it is op:en\sesame' USING ERRCODE = '58000'; END $$;
        CREATE TRIGGER tell BEFORE INSERT ON payments EXECUTE FUNCTION tell()"
    ));
    site.demo.write("in.csv", payments(1, u64::MAX));
    site.write_private("passwords", r"*:*:*:clerk:op\:en\\sesame");
    let (plain, clerk) = (site.server.url(), site.server.url().replace("test@", "clerk@"));
    for variable in [("PGPASSFILE", "passwords"), ("PGPASSWORD", r"op:en\sesame")] {
        for (store, database) in [(&plain, &clerk), (&clerk, &plain)] {
            let mut load = site.demo.command(LOAD);
            load.envs([variable, ("BATCH_STORE", store), ("DATABASE_URL", database)]);
            let ended = batch_tests::program::expect(1, &mut load).says(&["it is [secret]"]);
            assert!(!ended.stderr.contains("sesame"));
        }
    }
    let stored = "SELECT count(*) FROM batch_store WHERE position('sesame' IN value) > 0";
    assert_eq!(site.server.number(stored), 0);
}

#[test]
fn the_environment_sets_the_session_up_and_text_stays_whole() {
    let Site { server, demo } = Site::new();
    let zone = "zone TEXT DEFAULT current_setting('timezone')";
    server.run(&format!(
        "CREATE SCHEMA books; SET search_path = books; {PAYMENTS}; ALTER TABLE payments ADD {zone}"
    ));
    demo.write("in.csv", payments(30, u64::MAX));
    demo.with("DATABASE_URL", format!("{}?client_encoding=LATIN1", server.url()))
        .with("PGOPTIONS", "-c search_path=books -c client_encoding=LATIN1")
        .with("PGTZ", "Asia/Tokyo")
        .expect(0, LOAD);
    let sql =
        "SELECT count(*) FROM books.payments WHERE payer = E'東京\\n商事' AND zone = 'Asia/Tokyo'";
    assert!(server.number(sql) > 0);
}

#[test]
fn pgoptions_does_not_begin_a_second_store() {
    let Site { server, demo } = Site::new();
    server.run("CREATE SCHEMA books");
    let demo = demo.with("BATCH_STORE", server.url());
    demo.expect(0, "run hello");
    let demo = demo.with("PGOPTIONS", "-c search_path=books");
    demo.expect(1, "run hello").says(&["PGOPTIONS hides the store"]);
    let runs = |options: &str| {
        demo.json(&format!("status --store {}?{options}", server.url())).as_array().unwrap().len()
    };
    assert_eq!((runs("options="), runs("options=-csearch_path%3Dbooks")), (1, 0));
}

#[test]
fn target_session_attrs_chooses_among_servers() {
    let (mut standby, mut frozen, primary) =
        (Server::default(), Server::default(), Server::default());
    standby.folder.write("data/standby.signal", "");
    standby.restart();
    frozen.run("ALTER SYSTEM SET default_transaction_read_only = on");
    frozen.restart();
    let reached = |servers: &[&Server], target: &str| {
        let hosts: Vec<_> = servers.iter().map(|it| format!("127.0.0.1:{}", it.port)).collect();
        let url =
            format!("postgres://test@{}/postgres?target_session_attrs={target}", hosts.join(","));
        connect(&url).query::<u16>("SELECT inet_server_port()", ()).map(|ports| ports[0])
    };
    for (servers, target, expected) in [
        (&[&standby, &frozen, &primary][..], "any", &standby),
        (&[&standby, &frozen, &primary], "primary", &frozen),
        (&[&standby, &frozen, &primary], "read-write", &primary),
        (&[&primary, &frozen, &standby], "read-only", &frozen),
        (&[&primary, &frozen, &standby], "standby", &standby),
        (&[&primary, &frozen, &standby], "prefer-standby", &standby),
        (&[&primary, &frozen], "prefer-standby", &primary),
    ] {
        assert_eq!(reached(servers, target).unwrap(), expected.port, "{target}");
    }
    assert_mentions(reached(&[&standby], "primary").unwrap_err(), &["is a standby"]);
}

/// Says `answer` to each client and no more. Each message is a client that has hung up.
fn fall_silent(answer: &'static [u8]) -> (u16, mpsc::Receiver<()>) {
    let (listener, (sender, left)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let sender = sender.clone();
            thread::spawn(move || {
                client.write_all(answer).unwrap();
                let _ = client.read_to_end(&mut Vec::new());
                sender.send(())
            });
        }
    });
    (port, left)
}

#[test]
fn a_silent_server_is_given_up_for_the_next() {
    let server = Server::default();
    // Before any answer, in the handshake, and in the login.
    for answer in [&b""[..], b"S", b"N"] {
        let (port, _) = fall_silent(answer);
        let url = format!("{}?connect_timeout=2", url_at(port));
        let error = connect(&url).query::<i32>("SELECT 1", ()).unwrap_err();
        assert_mentions(error, &["`connect_timeout` of 2s"]);
        let both = url.replace("/postgres?", &format!(",127.0.0.1:{}/postgres?", server.port));
        assert_eq!(connect(&both).query::<i32>("SELECT 1", ()).unwrap(), [1]);
    }
}

#[test]
fn attempts_on_a_silent_server_do_not_pile_up() {
    let (port, left) = fall_silent(b"");
    let db = connect(&format!("{}?connect_timeout=1", url_at(port)));
    for _ in 0..3 {
        db.query::<i32>("SELECT 1", ()).unwrap_err();
    }
    for _ in 1..3 {
        batch_tests::eventually(|| left.try_recv().ok());
    }
}
