//! Jobs of Flink CDC, which become jobs that read the database.

use serde_json::json;

use super::import;
use crate::support::{job::Job, postgres::Postgres};

fn pipeline(kind: &str, tables: &str, rest: &str) -> String {
    format!(
        "source:\n  type: {kind}\n  hostname: db.internal\n  username: reader\n  password: sesame\n  tables: {tables}\n\
         sink:\n  type: hudi\n  path: lake\n{rest}"
    )
}

fn script(options: &str) -> String {
    format!(
        "CREATE TABLE a (id INT PRIMARY KEY NOT ENFORCED, note STRING) WITH ('password' = 'sesame', {options});
        CREATE TABLE b (id INT PRIMARY KEY NOT ENFORCED, note STRING) WITH ('connector' = 'hudi', 'path' = 'b');
        INSERT INTO b SELECT id, UPPER(note) FROM a WHERE id > 1;"
    )
}

fn imported(job: &Job, file: &str, text: &str) -> String {
    job.write(file, text);
    import(job, &[file]).assert_success().stdout
}

#[test]
fn a_database_is_read_directly_unless_its_tables_need_debezium() {
    let merge = "transform:\n  - source-table: shop.a\\.*\n    primary-keys: id\n\
                 route:\n  - source-table: shop.a\\.*\n    sink-table: ods.a\n";
    let keep_apart = "route:\n  - source-table: shop.\\.*\n    sink-table: ods.<>\n    replace-symbol: <>\n";
    let mysql = |database, table| {
        let place = "'connector' = 'mysql-cdc', 'hostname' = 'db.internal', 'username' = 'reader'";
        script(&format!("{place}, 'database-name' = '{database}', 'table-name' = '{table}'"))
    };
    for (file, text, kind) in [
        ("p.yaml", pipeline("mysql", r"shop.orders, shop.items_\.*", ""), "mysql"),
        ("p.yaml", pipeline("mysql", r"shop.\.*", keep_apart), "mysql"),
        ("p.yaml", pipeline("postgres", r"shop.public.\.*, shop.hr.staff", ""), "postgres"),
        ("p.yaml", pipeline("mysql", r"shop.a\.*", merge), "kafka"),
        ("p.yaml", pipeline("mysql", "shop.orders, crm.users", ""), "kafka"),
        ("p.yaml", pipeline("mysql", r"shop_\.*.orders", ""), "kafka"),
        ("p.yaml", pipeline("mysql", "shop.order_[0-9]+", ""), "kafka"),
        ("p.yaml", pipeline("oracle", "shop.orders", ""), "kafka"),
        ("j.sql", mysql("shop", "orders"), "mysql"),
        ("j.sql", mysql("shop", "orders_.*"), "kafka"),
    ] {
        let config = imported(&Job::new(""), file, &text);
        assert!(config.contains(&format!("\nsource:\n  type: {kind}\n")), "{text}\n{config}");
        let password = format!("  password: ${{env:{}_PASSWORD}}\n", kind.to_uppercase());
        for line in ["  hostname: db.internal\n", "  database-name: shop\n", &password] {
            assert_eq!(config.contains(line), kind != "kafka", "{config}");
        }
    }
}

#[test]
fn the_old_slot_and_an_option_that_hides_a_column_are_tasks() {
    let options = "  slot.name: flink\n  debezium.column.exclude.list: public.users.card\nsink:";
    let config =
        imported(&Job::new(""), "p.yaml", &pipeline("postgres", "shop.public.users", "").replace("sink:", options));
    assert!(config.contains("to do: p.yaml:7: the job makes its own slot") && !config.contains("flink\n"), "{config}");
    assert!(config.contains("to do: p.yaml:8: `debezium.column.exclude.list`"), "{config}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_flink_job_on_postgres_gives_the_rows_of_its_query() {
    let postgres = Postgres::private(&[]);
    postgres.execute("CREATE TABLE orders (id int PRIMARY KEY, note text, undeclared int)");
    postgres.execute("INSERT INTO orders VALUES (1, 'a', 0), (2, 'b', 0)");
    let options = format!(
        "'connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '{}', 'username' = 'postgres',
         'database-name' = '{}', 'schema-name' = 'public', 'table-name' = 'orders', 'slot.name' = 'flink'",
        postgres.server().port(),
        postgres.name()
    );
    let job = Job::new("").with_variables(vec![("POSTGRES_PASSWORD", "unused".into())]);
    imported(&job, "j.sql", &script(&options));
    job.run_once().assert_success();
    postgres.execute("INSERT INTO orders VALUES (3, 'c', 0)");
    job.run_once().assert_success();
    assert_eq!(job.read("hudi", "a"), [json!({"id": 2, "note": "B"}), json!({"id": 3, "note": "C"})]);
}
