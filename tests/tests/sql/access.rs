//! Reaching a PostgreSQL server: TLS, passwords and rights.

use batch_core::prelude::*;
use batch_tests::postgres::{Server, url_at};
use batch_tests::program::{Program, payments};
use batch_tests::{assert_mentions, free_port};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::faults::{LOAD, PAYMENTS};

fn authority(server: &Server, name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    server.folder.write(&format!("{name}.crt"), issuer.pem());
    issuer
}

#[test]
fn sslmode_is_honoured() {
    let mut server = Server::default();
    let (port, folder) = (server.port, server.folder.path("").display().to_string());
    let is_encrypted = |host: &str, options: &str| {
        let url =
            format!("postgres://test@{host}:{port}/postgres?{options}").replace("DIR/", &folder);
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        Database::postgres(&Secret::new(url))?.query::<bool>(sql, ()).map(|found| found[0])
    };
    assert!(!is_encrypted("127.0.0.1", "").unwrap());
    assert_mentions(is_encrypted("127.0.0.1", "sslmode=require").unwrap_err(), &["TLS"]);

    let (issuer, key) = (authority(&server, "ours"), KeyPair::generate().unwrap());
    authority(&server, "other");
    let certificate =
        CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &issuer);
    server.folder.write("data/server.crt", certificate.unwrap().pem());
    server.folder.write("data/server.key", key.serialize_pem());
    server.give("data/server.key");
    std::fs::set_permissions(
        server.folder.path("data/server.key"),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    server.run("ALTER SYSTEM SET ssl = on");
    server.restart();

    assert!(!is_encrypted("127.0.0.1", "sslmode=disable").unwrap());
    for (host, options) in [
        ("127.0.0.1", ""),
        ("127.0.0.1", "sslmode=require"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=DIR/ours.crt"),
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/ours.crt"),
    ] {
        assert!(is_encrypted(host, options).unwrap(), "{options}");
    }
    for (host, options, complaint) in [
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=DIR/ours.crt", "not valid for name"),
        ("localhost", "sslmode=verify-full", "UnknownIssuer"),
        ("localhost", "sslmode=require&sslrootcert=DIR/other.crt", "UnknownIssuer"),
        ("localhost", "sslmode=verify-ca&sslrootcert=system", "needs a file"),
        ("localhost", "sslmode=verify", "is one of"),
    ] {
        assert_mentions(is_encrypted(host, options).unwrap_err(), &[complaint]);
    }
}

#[test]
fn a_role_that_cannot_create_the_table_is_told_what_to_ask_for() {
    let server = Server::default();
    server.run(&format!("{PAYMENTS}; CREATE ROLE clerk LOGIN"));
    let demo = Program::demo().with("DATABASE_URL", server.url().replace("test@", "clerk@"));
    demo.write("in.csv", payments(10, u64::MAX));
    let error =
        demo.expect(1, &format!("--json {LOAD}")).json()["error"].as_str().unwrap().to_owned();
    assert_mentions(&error, &["permission denied"]);

    let statements = error.split_once("for: ").unwrap().1.rsplit_once(';').unwrap().0;
    server.run(&statements.replace("<this role>", "clerk"));
    demo.expect(1, LOAD).says(&["permission denied for table payments"]);
    server.run("GRANT INSERT ON payments TO clerk");
    demo.expect(0, LOAD);
    assert_eq!(server.number("SELECT count(*) FROM payments"), 10);
}

#[test]
fn a_wrong_address_fails_at_once_and_keeps_the_password() {
    let url = url_at(free_port()).replace("test@", "test:hunter2@");
    let demo = Program::demo().with("DATABASE_URL", url);
    demo.write("in.csv", payments(10, u64::MAX));
    let ended = demo.expect(1, LOAD).says(&["cannot connect to test@127.0.0.1:", "refused"]);
    assert!(!ended.stderr.contains("hunter2") && !ended.stderr.contains("going back"));
    demo.with("DATABASE_URL", "host=db password=hunter2")
        .expect(1, LOAD)
        .says(&["expected postgres://"]);
}
