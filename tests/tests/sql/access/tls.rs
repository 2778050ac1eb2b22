use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use batch_tests::program::{expect, payments};

use super::Site;
use crate::faults::{LOAD, PAYMENTS};

const URL: &str = "postgres://test@127.0.0.1:PORT/postgres";
const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const AUTHORITY: &str = "basicConstraints=critical,CA:true";

impl Site {
    fn openssl(&self, arguments: &str) {
        expect(0, &mut self.demo.prepare(Command::new("openssl"), arguments));
    }

    /// Makes `name`.crt and `name`.key. Without extensions, the certificate is of version 1.
    fn certify(&self, name: &str, common: &str, key: &str, issuer: &str, extensions: &str) {
        self.openssl(&format!(
            "req -new -nodes -newkey {key} -keyout {name}.key -out {name}.csr -subj /CN={common}"
        ));
        self.sign(name, issuer, extensions, "-days 1");
    }

    fn sign(&self, name: &str, issuer: &str, extensions: &str, options: &str) {
        let signer = match issuer == name {
            true => format!("-signkey {name}.key"),
            false => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
        };
        self.demo.write("extensions", extensions);
        let file = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!(
            "x509 -req -in {name}.csr -out {name}.crt {signer} {file} {options}"
        ));
    }

    fn present(&mut self, chain: &[&str]) {
        let folder = &self.server.folder;
        let certificates = chain.iter().map(|name| self.demo.read(&format!("{name}.crt")));
        folder.write("data/server.crt", certificates.collect::<String>());
        let key = folder.write("data/server.key", self.demo.read(&format!("{}.key", chain[0])));
        self.server.give("data/server.key");
        fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();
        self.server.run("ALTER SYSTEM SET ssl = on");
        self.server.restart();
    }

    /// The server has a certificate for 127.0.0.1 from `root`.
    fn with_tls() -> Self {
        let mut site = Self::new();
        site.certify("root", "root", EC, "root", AUTHORITY);
        site.certify("server", "127.0.0.1", EC, "root", "");
        site.present(&["server"]);
        site
    }
}

/// No name is ever looked up.
fn url_of(host: &str, options: &str) -> String {
    format!("postgres://test@{host}:PORT/postgres?hostaddr=127.0.0.1&{options}")
}

#[test]
fn each_mode_takes_the_certificates_that_psql_takes() {
    let mut site = Site::new();
    site.both_fail(&format!("{URL}?sslmode=require"), &[], "TLS");
    for (name, common, key, issuer, extensions) in [
        ("root", "root", "rsa:2048", "root", AUTHORITY),
        ("impostor", "root", "rsa:2048", "impostor", AUTHORITY),
        ("middle", "middle", EC, "root", AUTHORITY),
        ("own", "db.test", "rsa:2048", "own", AUTHORITY),
        ("own-v1", "db.test", EC, "own-v1", ""),
        ("v1", "db.test", "rsa:2048", "root", ""),
        ("deep", "db.test", EC, "middle", ""),
        ("p521", "db.test", "ec -pkeyopt ec_paramgen_curve:P-521", "root", ""),
        ("expired", "db.test", EC, "root", ""),
        ("forged", "db.test", EC, "v1", ""),
        ("for-clients", "db.test", EC, "root", "extendedKeyUsage=clientAuth"),
    ] {
        site.certify(name, common, key, issuer, extensions);
    }
    site.sign("expired", "root", "", "-days -1");

    for (chain, root, is_good) in [
        (&["own"][..], "own", true),
        (&["own-v1"], "own-v1", true),
        (&["v1"], "root", true),
        (&["deep", "middle"], "root", true),
        (&["p521"], "root", true),
        (&["deep"], "root", false),
        (&["deep"], "middle", false),
        (&["expired"], "root", false),
        (&["forged", "v1"], "root", false),
        (&["for-clients"], "root", false),
    ] {
        site.present(chain);
        for mode in ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] {
            let with = |root: &str| url_of("db.test", &format!("sslmode={mode}{root}"));
            site.compare(&with(""), &[]);
            site.compare(&with("&sslrootcert=impostor.crt"), &[]);
            let (session, _) = site.compare(&with(&format!("&sslrootcert={root}.crt")), &[]);
            let is_lax = ["disable", "allow", "prefer"].contains(&mode);
            assert_eq!(session.is_some(), is_good || is_lax, "{chain:?} {mode}");
        }
    }
}

#[test]
fn verify_full_takes_the_names_that_psql_takes() {
    let mut site = Site::with_tls();
    let hosts = ["db.test", "DB.Test", "a.db.test", "other.test", "test", "127.0.0.1"];
    for (common, alternatives, good) in [
        ("db.test", "", &["db.test", "DB.Test"][..]),
        ("*.test", "", &["db.test", "DB.Test", "other.test"]),
        ("d*.test", "", &[]),
        ("db.test", "DNS:other.test,DNS:*.db.test", &["a.db.test", "other.test"]),
        ("db.test", "IP:127.0.0.1", &["db.test", "DB.Test", "127.0.0.1"]),
        ("127.0.0.1", "DNS:test", &["test", "127.0.0.1"]),
        ("127.0.0.1", "IP:127.0.0.2", &[]),
        ("none", "DNS:127.0.0.1", &["127.0.0.1"]),
    ] {
        let extension = format!("subjectAltName={alternatives}");
        site.certify(
            "server",
            common,
            EC,
            "root",
            if alternatives.is_empty() { "" } else { &extension },
        );
        site.present(&["server"]);
        for host in hosts {
            let url = url_of(host, "sslmode=verify-full&sslrootcert=root.crt");
            match good.contains(&host) {
                true => drop(site.both_connect(&url, &[])),
                false => site.both_fail(&url, &[], &format!("not for {host}")),
            }
        }
    }
    let nameless =
        "postgres:///postgres?user=test&port=PORT&hostaddr=127.0.0.1&sslrootcert=root.crt";
    assert!(site.both_connect(&format!("{nameless}&sslmode=verify-ca"), &[]).ends_with("tls=true"));
    site.both_fail(&format!("{nameless}&sslmode=verify-full"), &[], "needs a `host`");
}

#[test]
fn roots_and_revocations_are_found_where_psql_finds_them() {
    let site = Site::with_tls();
    let (full, system) = (format!("{URL}?sslmode=verify-full"), [("SSL_CERT_FILE", "root.crt")]);
    site.both_fail(&full, &system, "sslrootcert=system");
    assert!(site.ours(&format!("{URL}?sslrootcert=system"), &system).0.is_some());
    for (options, complaint) in [
        ("sslrootcert=system", "not trusted"),
        ("sslmode=verify-ca&sslrootcert=system", "needs a file"),
        ("sslmode=require&sslrootcert=rot.crt", "cannot read rot.crt"),
        ("sslmode=verify", "is one of"),
    ] {
        site.ours(&format!("{URL}?{options}"), &[]).1.says(&[complaint]);
    }
    fs::create_dir(site.demo.path(".postgresql")).unwrap();
    site.demo.write(".postgresql/root.crt", site.demo.read("root.crt"));
    site.both_connect(&full, &[]);

    site.demo.write("index", "");
    site.demo.write("ca.cnf", "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ndefault_md=sha256\n");
    let ca = "ca -config ca.cnf -cert root.crt -keyfile root.key";
    site.openssl(&format!("{ca} -gencrl -crldays 1 -out .postgresql/root.crl"));
    site.both_connect(&full, &[]);
    fs::create_dir(site.demo.path("lists")).unwrap();
    site.openssl(&format!("{ca} -revoke server.crt"));
    site.openssl(&format!("{ca} -gencrl -crldays 1 -out lists/root.crl"));
    site.openssl("rehash lists");
    site.both_fail(&format!("{full}&sslcrl=lists/root.crl"), &[], "revoked");
    site.both_fail(&full, &[("PGSSLCRLDIR", "lists")], "revoked");
    site.demo.write(".postgresql/root.crl", site.demo.read("lists/root.crl"));
    site.both_fail(URL, &[("PGSSLMODE", "require")], "revoked");
}

#[test]
fn the_servers_demands_are_met_as_psql_meets_them() {
    let mut site = Site::with_tls();
    site.server.folder.write("data/root.crt", site.demo.read("root.crt"));
    site.server.run("ALTER SYSTEM SET ssl_ca_file = 'root.crt'");
    site.server.run("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'");
    for role in ["plain", "secure", "bound", "known"] {
        site.server.run(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'hunter2'"));
    }
    site.admit(
        "hostnossl all plain all trust\nhostssl all secure all trust\n\
         hostssl all bound all scram-sha-256\nhostssl all known all cert",
    );
    let url = |role: &str, options: &str| format!("{URL}?user={role}&{options}");
    assert!(site.both_connect(&url("plain", "sslmode=prefer"), &[]).ends_with("tls=false"));
    assert!(site.both_connect(&url("secure", "sslmode=allow"), &[]).ends_with("tls=true"));
    site.both_fail(&url("plain", "ssl=true"), &[], "pg_hba.conf");
    site.both_fail(&url("plain", "sslsni=0"), &[("PGREQUIRESSL", "1")], "pg_hba.conf");
    site.both_fail(&url("secure", "ssl_min_protocol_version=TLSv1.3"), &[], "protocol version");
    site.both_connect(&url("bound", "password=hunter2&channel_binding=require"), &[]);
    site.both_fail(URL, &[("PGCHANNELBINDING", "require")], "channel binding");

    site.certify("known", "known", EC, "root", "");
    site.openssl("pkey -in known.key -aes256 -passout pass:sesame -out locked.key");
    let locked = url("known", "sslmode=require&sslcert=known.crt&sslkey=locked.key");
    site.both_connect(&format!("{locked}&sslpassword=sesame"), &[]);
    site.both_fail(&format!("{locked}&sslpassword=barley"), &[], "`sslpassword`");
    site.both_fail(&url("known", "sslmode=require"), &[], "client certificate");
    fs::create_dir(site.demo.path(".postgresql")).unwrap();
    site.demo.write(".postgresql/postgresql.crt", site.demo.read("known.crt"));
    let key = site.demo.write(".postgresql/postgresql.key", site.demo.read("known.key"));
    fs::set_permissions(key, fs::Permissions::from_mode(0o644)).unwrap();
    site.both_fail(&url("known", "sslmode=require"), &[], "0600");
    site.write_private(".postgresql/postgresql.key", site.demo.read("known.key"));
    site.both_connect(&url("known", "sslmode=require"), &[]);
}

#[test]
fn a_load_goes_through_tls() {
    let Site { server, demo } = Site::with_tls();
    server.run(PAYMENTS);
    demo.write("in.csv", payments(9000, u64::MAX));
    let url = format!("{}?sslmode=verify-full&sslrootcert=root.crt", server.url());
    demo.with("DATABASE_URL", url).expect(0, LOAD);
    assert_eq!(server.number("SELECT count(*) FROM payments"), 9000);
}
