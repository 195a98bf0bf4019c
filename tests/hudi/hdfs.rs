//! Tables, `state` and files on a real HDFS with two NameNodes, also under Kerberos.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    clock,
    remote::{self, add, count, job_at, row},
};
use crate::support::{
    hadoop::{Hdfs, Metastore},
    job::Job,
    json_lines,
    kerberos::{Kdc, REALM},
    lake::Lake,
    process::{self, Finished, Signal},
    proxy::{Direction, Proxy},
    rows::{assert_same, ids, lines, upsert},
    spark::{self, Hudi, Step},
    wait,
};

#[test]
#[ignore = "needs HDFS, a Hive metastore and Spark"]
fn through_kills_takeovers_and_a_failover_spark_reads_the_models_rows() {
    let hdfs = Hdfs::start(&[], &["fs.permissions.umask-mode=027".into()]);
    let job_in = |root: &str, sink: &str| job_at(root, sink).with_variables(hdfs.variables());
    remote::a_second_writer_is_refused_or_takes_over(&job_in("hdfs://lake/writers", ""));
    let large = job_in(&format!("hdfs://{}/large", hdfs.name_node("nn1")), "hoodie.bucket.index.num.buckets: 1");
    let large_rows = remote::a_file_of_many_parts_reads_back(&large);
    of_jobs_that_start_together_one_goes_on(&hdfs);
    files_and_dead_letters_are_found(&hdfs);
    wrong_settings_are_named(&hdfs);
    instants_follow_the_name_nodes_clock(&hdfs);
    a_name_node_that_hangs_or_dies_is_replaced(&hdfs);

    let metastore = Metastore::start(&hdfs.variables(), &[]);
    let job = job_in("hdfs:///orders", &format!("{}, hive_sync.metastore.uris: '{}'", remote::ORDERS, metastore.uri()));
    let expected = remote::load_orders_through_kills(&job);
    let listing = hdfs.shell(&["-ls", "-R", "/orders/lake"]);
    assert!(
        listing.lines().filter(|line| line.starts_with('-')).all(|line| line.starts_with("-rw-r----- ")),
        "{listing}"
    );
    assert!(
        !listing.contains("%2Eparquet") && !listing.contains("%2Elog") && !listing.contains("/.temp/2"),
        "{listing}"
    );
    assert_eq!(metastore.entry("default.t").unwrap().table["sd"]["location"], "hdfs://lake/orders/lake/t");

    let steps = [Step::sql("SELECT * FROM t"), Step::read("hdfs://lake/large/lake/t")];
    let tables = spark::run_by_name(Hudi::V0_15, &metastore, &hdfs.variables(), &steps);
    for (table, rows) in tables.into_iter().zip([expected, large_rows]) {
        assert_same(table.unwrap().rows, &rows, "Spark");
    }
}

/// They race to create the lease, and then to take the one that the winner gave up.
fn of_jobs_that_start_together_one_goes_on(hdfs: &Hdfs) {
    let job = job_at("hdfs://lake/race", "").with_variables(hdfs.variables());
    for id in 1..=2 {
        add(&job, id, &row(id as i64));
        let mut jobs: Vec<_> = (0..3).map(|_| job.spawn(&["--set=lease-term=30s"])).collect();
        wait::until("the losers' end", || jobs.iter_mut().map(|job| usize::from(job.is_running())).sum::<usize>() < 2);
        let winner = jobs.iter_mut().position(|job| job.is_running()).expect("a winner");
        let mut winner = jobs.remove(winner);
        jobs.into_iter().for_each(|job| job.wait().assert_error(&[&format!("in use by process {} ", winner.id())]));
        winner.wait_until("the row", || count(&job) == id);
        winner.stop(Signal::TERM).assert_success();
    }
    let lease = hdfs.shell(&["-ls", "-C", "/race/state/*/lease"]);
    assert_eq!(lease.lines().count(), 2, "one version and its pointer are left: {lease}");
}

fn files_and_dead_letters_are_found(hdfs: &Hdfs) {
    let lake = Lake::new("type: file, path: 'hdfs://lake/in/*/*.csv', format: csv", "columns: {id: int}", "");
    lake.write("more.yaml", "state: hdfs://lake/letters\non-bad-record: dead-letter\n");
    let run = |command, more: &[&str]| {
        process::run(lake.command(command, &[&["more.yaml"], more].concat()).envs(hdfs.variables()))
    };
    run("run", &["--once"]).assert_error(&["hdfs://lake/in/*/*.csv does not exist"]);
    let assert_private = || {
        let listing = hdfs.shell(&["-ls", "-R", "/letters"]);
        assert!(listing.lines().all(|line| line[4..].starts_with("------")), "{listing}");
    };
    for (folder, text) in [("day=1", "id\n1\nx\n"), ("day=2", "id\n2\n")] {
        lake.write(&format!("in/{folder}/a.csv"), text);
        hdfs.shell(&["-mkdir", "-p", "/in"]);
        hdfs.shell(&["-put", lake.path("in").join(folder).to_str().unwrap(), "/in"]);
        run("run", &["--once"]).assert_success();
        assert_private();
        // The next run takes these permissions back.
        hdfs.shell(&["-chmod", "-R", "go+r", "/letters/anabranch"]);
    }
    assert_eq!(lake.ids(), [1, 2]);
    assert_eq!(json_lines(&run("dead-letters list", &["--format=json"]).assert_success().stdout).len(), 1);
    assert!(hdfs.shell(&["-cat", "/letters/*/dead-letters/*.jsonl"]).contains("hdfs://lake/in/day=1/a.csv"));
}

fn instants_follow_the_name_nodes_clock(hdfs: &Hdfs) {
    let job = job_at("hdfs://lake/clock", "").with_variables(hdfs.variables());
    add(&job, 1, &row(1));
    job.write("clock", "+365d");
    let run = process::run(&mut clock::with_clock(job.command("run", &["--once"]), &job.path("clock")));
    assert!(run.assert_success().stderr.contains("ahead of the time at hdfs://lake/clock"));
    let commit = hdfs.shell(&["-stat", "%n", "/clock/lake/t/.hoodie/*.deltacommit"]);
    assert!(commit < clock::in_a_minute(), "{commit}");
}

/// Runs once with a copy of the cluster's settings, in which one text takes the place of another.
fn run_with_site(job: &Job, hdfs: &Hdfs, (old, new): (&str, &str), arguments: &[&str]) -> Finished {
    for file in ["core-site.xml", "hdfs-site.xml"] {
        job.write(&format!("conf/{file}"), hdfs.site(file).replace(old, new));
    }
    process::run(job.command("run", arguments).arg("--once").env("HADOOP_CONF_DIR", job.path("conf")))
}

fn wrong_settings_are_named(hdfs: &Hdfs) {
    let job = job_at("hdfs://lake/wrong", "").with_variables(hdfs.variables());
    job.run("run", &["--set=state=hdfs://pond/x"]).assert_error(&["no nameservice `pond`", "HADOOP_CONF_DIR"]);
    process::run(job.command("run", &[]).env("HADOOP_USER_NAME", "stranger"))
        .assert_error(&["hdfs://lake/wrong", "Permission denied: user=stranger"]);
    run_with_site(&job, hdfs, ("</configuration>", ""), &[]).assert_error(&["core-site.xml"]);

    let kdc = Kdc::start();
    job.write("login.yaml", login(&kdc, "", Duration::from_secs(3600)));
    process::run(job.command("run", &["login.yaml"]).envs(kdc.variables())).assert_error(&["does not use Kerberos"]);
}

fn a_name_node_that_hangs_or_dies_is_replaced(hdfs: &Hdfs) {
    let job = job_at("hdfs://lake/failover", "");
    let proxy = Proxy::start();
    let first = hdfs.name_node("nn1");
    proxy.forward_to(&first);
    let limit = "<property><name>ipc.client.rpc-timeout.ms</name><value>5000</value></property></configuration>";
    let site = hdfs.site("hdfs-site.xml").replace(&first, &proxy.address().to_string());
    job.write("conf/hdfs-site.xml", site.replace("</configuration>", limit));
    let job = job.with_variables(hdfs.variables());
    let mut running = [("hangs", job.path("conf").display().to_string()), ("dies", hdfs.variables().remove(0).1)].map(
        |(name, conf)| {
            let sets = [format!("--set=name={name}"), format!("--set=sinks.lake.path=hdfs://lake/failover/{name}")];
            let mut command = job.command("run", &[&sets[0], &sets[1]]);
            (process::Running::spawn(command.env("HADOOP_CONF_DIR", conf)), sets[1].clone())
        },
    );
    for id in 1..=2 {
        add(&job, id, &row(id as i64));
        for (running, path) in &mut running {
            running.wait_until("the row", || job.run("read", &[path]).stdout.lines().count() == id);
        }
        if id == 1 {
            proxy.hold(true);
            hdfs.fail_over();
        }
    }
    running.into_iter().for_each(|(running, _)| drop(running.stop(Signal::TERM).assert_success()));
}

/// The settings that log in as `alice`, each with this in front of its key.
fn login(kdc: &Kdc, prefixes: &str, lifetime: Duration) -> String {
    let keytab = kdc.keytab_with_lifetime(&["alice"], lifetime);
    let of =
        |prefix| format!("{prefix}security.kerberos.login: {{keytab: '{}', principal: alice}}\n", keytab.display());
    prefixes.split(' ').map(of).collect()
}

/// A cluster that anybody with a ticket may write to. `more` are settings, separated by spaces.
fn with_kerberos(kdc: &Kdc, keytab: &str, more: &str) -> Hdfs {
    let mut settings = vec![format!("dfs.web.authentication.kerberos.principal=HTTP/localhost@{REALM}")];
    for role in ["namenode", "datanode"] {
        settings.push(format!("dfs.{role}.keytab.file={keytab}"));
        settings.push(format!("dfs.{role}.kerberos.principal=hdfs/localhost@{REALM}"));
    }
    let fixed = "hadoop.security.authentication=kerberos dfs.block.access.token.enable=true \
                 ignore.secure.ports.for.testing=true";
    settings.extend(fixed.split(' ').chain(more.split(' ')).map(str::to_owned));
    let hdfs = Hdfs::start(&kdc.variables(), &settings);
    hdfs.shell(&["-chmod", "777", "/"]);
    hdfs
}

#[test]
#[ignore = "needs HDFS and a KDC"]
fn no_connection_falls_below_the_protection_that_is_asked_for_or_forwards_a_ticket() {
    let kdc = Kdc::start();
    let keytab = kdc.keytab(&["hdfs/localhost", "HTTP/localhost"]).display().to_string();
    let settings = "hadoop.rpc.protection=authentication,privacy dfs.data.transfer.protection=integrity";
    let hdfs = with_kerberos(&kdc, &keytab, settings);
    let variables = [kdc.variables(), hdfs.variables()].concat();
    let mut kinit = Command::new("kinit");
    kinit.args(["-f", "-k", "-t"]).arg(kdc.keytab(&["alice"])).arg("alice").envs(kdc.variables());
    process::run(&mut kinit).assert_success();
    assert!(process::run(Command::new("klist").arg("-f").envs(kdc.variables())).stdout.contains("Flags: F"));

    let job = job_at("hdfs://lake/guarded", "hoodie.bucket.index.num.buckets: 1").with_variables(variables.clone());
    remote::a_file_of_many_parts_reads_back(&job);
    assert_eq!(kdc.tickets_granted("alice"), 1, "to forward a ticket, a client gets another");

    // The first run has only to write, and the second first reads.
    let encrypted = "<property><name>dfs.encrypt.data.transfer</name><value>true</value></property></configuration>";
    for (change, state) in [((">integrity<", ">privacy<"), "new"), (("</configuration>", encrypted), "guarded/state")] {
        run_with_site(&job, &hdfs, change, &[&format!("--set=state=hdfs://lake/{state}")]).assert_error(&[
            "the DataNode at",
            "offers the protection `integrity`, but the settings ask for `privacy`",
        ]);
    }
    assert!(hdfs.shell(&["-du", "-s", "/new"]).starts_with("0 "));
    for (id, asks_less) in [(2, (",privacy<", "<")), (3, (">integrity<", ">authentication<"))] {
        add(&job, id, &row(1000 + id as i64));
        assert!(run_with_site(&job, &hdfs, asks_less, &[]).assert_success().stderr.contains("1 change in 1 commit"));
    }

    let proxy = Proxy::start();
    proxy.forward_to(&hdfs.name_node("nn1"));
    let job = job_at(&format!("hdfs://{}/later", proxy.address()), "").with_variables(variables);
    add(&job, 1, &row(1));
    let mut running = job.spawn(&["--set=state=./state"]);
    running.wait_until("the row", || count(&job) == 1);
    let (address, received) = name_node_without_kerberos();
    proxy.forward_to(&address);
    add(&job, 2, &row(2));
    proxy.drop_connections(Direction::Request);
    running.wait_for_log("does not use Kerberos");
    assert_eq!(received.recv_timeout(Duration::from_secs(60)), Ok(0), "bytes after the question");
}

/// Tells every client that it needs no login. For each, it reports how many bytes came after that.
fn name_node_without_kerberos() -> (String, mpsc::Receiver<u64>) {
    const SUCCESS: &[u8] = b"\0\0\0\x0c\x08\x08\xdf\xff\xff\xff\x0f\x10\0\x02\x10\0";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, received) = mpsc::channel();
    let address = listener.local_addr().unwrap().to_string();
    let answer = |mut client: TcpStream| {
        // The preamble, and the length of the question.
        let mut start = [0; 11];
        client.read_exact(&mut start)?;
        client.read_exact(&mut vec![0; start[10].into()])?;
        client.write_all(SUCCESS)?;
        io::copy(&mut client, &mut io::sink())
    };
    thread::spawn(move || listener.incoming().flatten().flat_map(answer).try_for_each(|bytes| sender.send(bytes)));
    (address, received)
}

#[test]
#[ignore = "needs HDFS, a Hive metastore and a KDC"]
fn kerberos_guards_hdfs_and_the_metastore_past_a_tickets_end() {
    let kdc = Kdc::start();
    let keytab = kdc.keytab(&["hdfs/localhost", "HTTP/localhost", "hive/localhost"]).display().to_string();
    let settings = "hadoop.rpc.protection=integrity dfs.data.transfer.protection=privacy \
                    dfs.encrypt.data.transfer=true dfs.encrypt.data.transfer.cipher.suites=AES/CTR/NoPadding \
                    hadoop.proxyuser.hive.hosts=* hadoop.proxyuser.hive.users=*";
    let hdfs = with_kerberos(&kdc, &keytab, settings);
    let variables = [kdc.variables(), hdfs.variables()].concat();
    let settings = [
        "metastore.sasl.enabled=true".into(),
        "hadoop.rpc.protection=integrity,authentication".into(),
        format!("metastore.kerberos.keytab.file={keytab}"),
        format!("metastore.kerberos.principal=hive/localhost@{REALM}"),
    ];
    let metastore = Metastore::start(&variables, &settings);
    let sink =
        format!("hoodie.datasource.write.partitionpath.field: day, hive_sync.metastore.uris: '{}'", metastore.uri());
    let job = job_at("hdfs://lake/secure", &sink).with_variables(variables);
    let add_day = |id: usize| add(&job, id, &lines(&[upsert(json!({"id": id, "day": format!("d{id}")}))]));
    let run = |arguments: &[&str]| job.run("run", &[&["--once"], arguments].concat());

    add_day(1);
    run(&[]).assert_error(&["cannot log in to Kerberos", "kinit"]);
    run_with_site(&job, &hdfs, (">kerberos<", ">simple<"), &[]).assert_error(&["NameNode", "requires Kerberos"]);
    job.write("login.yaml", login(&kdc, " sinks.lake.", Duration::from_secs(3600)));
    run_with_site(&job, &hdfs, (">integrity<", ">privacy<"), &["login.yaml"]).assert_error(&["ask for `privacy`"]);
    run_with_site(&job, &hdfs, (">hdfs/localhost", ">hive/localhost"), &["login.yaml"])
        .assert_error(&["refused the login"]);
    for (setting, expected) in [
        ("hive.metastore.sasl.enabled=false", "requires Kerberos"),
        ("hive.metastore.kerberos.principal=hdfs/_HOST", "the Kerberos ticket was refused"),
        ("hadoop.rpc.protection=privacy", "ask for `privacy`"),
    ] {
        run(&["login.yaml", &format!("--set=sinks.lake.{setting}")]).assert_error(&["the metastore at", expected]);
    }
    run(&["login.yaml", "--set=sinks.lake.hadoop.rpc.protection=authentication"]).assert_success();
    assert_eq!(metastore.entry("default.t").unwrap().table["owner"], "alice");

    // From a ticket cache, for which the keytab above is replaced.
    add_day(2);
    let cache = kdc.variables_after_kinit(&kdc.keytab(&["alice"]), "alice");
    run(&["login.yaml"]).assert_error(&["cannot log in to Kerberos as alice"]);
    let mut command = job.command("run", &["--once", "--set=sinks.lake.hive.metastore.sasl.enabled=true"]);
    process::run(command.envs(cache)).assert_success();
    assert_eq!(metastore.partitions("default.t"), ["d1", "d2"]);

    // The third ticket comes as the first ends. After that, a failover and a sync both need new connections.
    job.write("login.yaml", login(&kdc, " source. sinks.lake.", Duration::from_secs(20)));
    hdfs.shell(&["-put", job.path("t").to_str().unwrap(), "/t"]);
    let before = kdc.tickets_granted("alice");
    let sets = ["--set=source.path=hdfs://lake/t", "--set=source.monitor-interval=1s"];
    let mut running = job.spawn(&[&["login.yaml"], &sets[..]].concat());
    running.wait_until("two renewals", || kdc.tickets_granted("alice") >= before + 3);
    hdfs.fail_over();
    add_day(3);
    hdfs.shell(&["-put", job.path("t/3.jsonl").to_str().unwrap(), "/3.jsonl"]);
    hdfs.shell(&["-mv", "/3.jsonl", "/t"]);
    running.wait_until("the third partition", || metastore.partitions("default.t").len() == 3);
    running.stop(Signal::TERM).assert_success();

    assert!(hdfs.shell(&["-ls", "/secure/lake/t/d3"]).contains(" alice "));
    hdfs.shell(&["-get", "/secure/lake/t", job.path("copy").to_str().unwrap()]);
    let copy: Vec<Value> = json_lines(&job.run("read", &["--set=sinks.lake.path=./copy"]).assert_success().stdout);
    assert_eq!((ids(copy), count(&job)), (vec![1, 2, 3], 0), "and nothing without a login");
}
