//! Computed columns and filters in a running job.

use openssl::{hash::MessageDigest, pkey::PKey, sign::Signer};
use serde_json::{Value, json};

use super::{LEFT_OUT, edit_config, event, hex, is_in_files, sha256};
use crate::{
    conformance::{Replica, all_sinks, one_sink, stated},
    support::{
        json_lines,
        kafka::{Message, Topic},
        lake::Lake,
        rows::{self, upsert},
    },
};

const SETTING_ASIDE: [&str; 3] = ["--once", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];

#[test]
#[ignore = "needs every sink's server"]
fn rows_enter_and_leave_the_filter_and_move_between_days_in_every_sink() {
    let table = "t: {key: [id], columns: {at: timestamp_ltz(3)}, exclude: [at, tenant], filter: tenant <> 'test', \
                 computed: {day: \"DATE_FORMAT(at, 'yyyy-MM-dd')\", email: SHA256(email)}}";
    let replica = Replica::from_files(all_sinks(), table);
    edit_config(&replica, "type: hudi,", "type: hudi, hoodie.datasource.write.partitionpath.field: day,");
    edit_config(&replica, "state:", "time-zone: Asia/Tokyo\nstate:");
    let row = |id: i64, tenant: Value, at: &str| json!({"id": id, "tenant": tenant, "at": format!("2026-01-{at}:00:00Z"), "email": format!("user{id}@example.com")});
    let tenants = [json!("a"), json!("a"), json!("test"), json!("a"), json!(null), json!("test")];
    let first = (1..).zip(tenants).map(|(id, tenant)| event("c", 0, row(id, tenant, "01T10")));
    replica.load(&first.collect::<Vec<_>>());
    let log = replica.load(&[
        event("u", 1, row(1, json!("a"), "01T16")),
        event("u", 1, row(2, json!("test"), "05T10")),
        event("u", 1, row(3, json!("b"), "03T10")),
        event("d", 1, json!({"id": 4})),
    ]);
    let stored = |id, day| json!({"id": id, "day": day, "email": sha256(&format!("user{id}@example.com"))});
    let columns = [("id", "bigint"), ("day", "string"), ("email", "string")];
    replica.assert_rows("t", &columns, &[stored(1, "2026-01-02"), stored(3, "2026-01-03")]);
    assert!(replica.path("lake/t/2026-01-02").is_dir() && !replica.path("lake/t/2026-01-05").exists());
    assert!(!log.stderr.contains("example.com") && !is_in_files(&replica.path("state"), "example.com"));
    let report = replica.run("verify", &[]).assert_success().stdout;
    assert_eq!(report.matches("2 rows equal\n").count(), 3, "{report}");
}

#[test]
#[ignore = "needs every sink's server"]
fn the_hints_for_a_partition_and_a_range_by_day_work_and_rows_move_between_days() {
    let mut sinks = all_sinks();
    sinks.retain(|sink| sink.name() != "hbase");
    let replica = Replica::from_files(sinks, "t: {key: [id], columns: {created_at: timestamp(3)}}");
    edit_config(&replica, "type: hudi,", "type: hudi, hoodie.datasource.write.partitionpath.field: created_at,");
    let computed = "computed: {created_at_day: CAST(created_at AS DATE)}";
    assert!(replica.run("validate", &[]).assert_code(2).stdout.contains(computed));
    edit_config(&replica, "key: [id],", &format!("key: [id], {computed},"));
    edit_config(&replica, "field: created_at,", "field: created_at_day,");
    let with_default = "\"COALESCE(CAST(created_at AS DATE), DATE '1970-01-01')\"";
    let ranges = format!("range-column: created_at_day, range-unit: day, computed: {{created_at_day: {with_default}}}");
    edit_config(&replica, "type: kudu,", &format!("type: kudu, {ranges},"));

    let row = |id: i64, at: Option<&str>| event("u", 0, json!({"id": id, "created_at": at}));
    replica.load(&[row(1, Some("2026-01-01 10:00:00")), row(2, Some("2026-01-01 11:00:00")), row(3, None)]);
    replica.load(&[row(1, Some("2026-02-01 10:00:00")), event("d", 0, json!({"id": 2}))]);
    let days =
        |sink| Vec::from_iter(rows::sorted(replica.read(sink, "t")).iter().map(|row| row["created_at_day"].clone()));
    assert_eq!(days("hudi"), [json!("2026-02-01"), json!(null)]);
    assert_eq!(days("kudu"), ["2026-02-01", "1970-01-01"]);
    replica.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs every sink's server"]
fn the_hint_for_a_null_in_kudus_range_column_works() {
    let mut sinks = all_sinks();
    sinks.retain(|sink| sink.name() == "kudu");
    let replica = Replica::from_files(sinks, "t: {key: [id], columns: {at: timestamp_ltz(3)}}");
    edit_config(&replica, "type: kudu,", "type: kudu, range-column: at, range-unit: month,");
    replica.add("t", &[upsert(json!({"id": 1, "at": "2026-01-01T10:00:00Z"})), upsert(json!({"id": 2}))]);
    let computed = "computed: {at: \"COALESCE(`at`, TIMESTAMP '1970-01-01 00:00:00')\"}";
    replica.run_once().assert_error(&[computed, "`sinks.kudu.tables.t`", "--keep-old-rows"]);
    edit_config(&replica, "type: kudu,", &format!("type: kudu, tables: {{t: {{{computed}}}}},"));
    replica.run("run", &["--once", "--keep-old-rows"]).assert_success();
    let times = rows::sorted(replica.read("kudu", "t")).into_iter().map(|row| row["at"].clone());
    assert_eq!(Vec::from_iter(times), ["2026-01-01T10:00:00Z", "1970-01-01T00:00:00Z"]);
}

#[test]
#[ignore = "needs every sink's server"]
fn a_computed_key_is_found_from_a_delete_that_has_only_the_sources_key() {
    let table = "t: {key: [user], exclude: [email], computed: {user: SHA256(LOWER(email))}}";
    let replica = Replica::from_files(all_sinks(), table);
    let row = |email: &str, n: i64| json!({"email": email, "n": n});
    let changed = |from, to| json!({"before": row(from, 0), "after": row(to, 2), "op": "u"});
    replica.load(&["a@x", "b@x", "c@x"].map(|email| event("c", 0, row(email, 1))));
    replica.load(&[event("d", 1, json!({"email": "a@x"})), changed("b@x", "B@x"), changed("c@x", "d@x")]);
    let expected = ["b@x", "d@x"].map(|email| json!({"user": sha256(email), "n": 2}));
    replica.assert_rows("t", &[("user", "string"), ("n", "bigint")], &expected);
    replica.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_masked_key_that_changes_takes_its_values_along_and_stays_out_of_state() {
    let topic = Topic::create("t", 1);
    let replica =
        Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [email], computed: {email: SHA256(email)}");
    let key = |email: &str| json!({"email": email}).to_string();
    let put =
        |email, text: &str| Message::new(key(email), event("c", 0, json!({"email": email, "text": text})).to_string());
    let gone = Message::new(key("old@x"), event("d", 0, json!({"email": "old@x"})).to_string());
    topic.produce([put("old@x", "kept"), gone.header("__debezium.newkey", key("new@x"))]);
    replica.run_once().assert_success();
    assert!(is_in_files(&replica.path("state"), "kept") && !is_in_files(&replica.path("state"), "new@x"));
    topic.produce([put("new@x", LEFT_OUT).header("__debezium.oldkey", key("old@x"))]);
    replica.run_once().assert_success();
    replica.assert_read("t", &[json!({"email": sha256("new@x"), "text": "kept"})]);
}

#[test]
fn a_reference_in_a_literal_is_a_value_whatever_it_holds_and_is_never_shown() {
    let secret = "k'), email || ('\\ \" ${table}";
    let table = "computed: {email: \"HMAC_SHA256(email, '${env:MASK_KEY}')\", origin: \"'${table}'\"}";
    let lake = Lake::from_files("json", table, "").with_variables(vec![("MASK_KEY", secret.into())]);
    let log = lake.load(&[json!({"id": 1, "email": "a@x"})]).stderr;
    let key = PKey::hmac(secret.as_bytes()).unwrap();
    let digest = Signer::new(MessageDigest::sha256(), &key).unwrap().sign_oneshot_to_vec(b"a@x").unwrap();
    assert_eq!(lake.rows(), [json!({"id": 1, "email": hex(&digest), "origin": "t"})]);
    let shown = lake.run("show", &[]).assert_success().stdout;
    assert!(shown.contains("${env:MASK_KEY}") && !shown.contains("email ||") && !log.contains("email ||"), "{shown}");
    assert!(!is_in_files(&lake.table(), "email ||"));
}

#[test]
fn a_value_that_cannot_be_computed_is_a_bad_record_unless_its_row_is_outside_the_filter() {
    let table =
        "t: {key: [id], columns: {pin: int}, filter: id <> 2, computed: {card: CAST(card AS INT) * 2, pin: pin + 1}}";
    let replica = Replica::from_files(one_sink(), table);
    let row = |id: i64, card: &str, pin: Value| upsert(json!({"id": id, "card": card, "pin": pin, "note": "kept"}));
    let cards = [(1, "21"), (2, "outside"), (3, "4111-secret"), (4, "2000000000"), (5, "1")];
    replica.add("t", &cards.map(|(id, card)| row(id, card, json!(0))));
    replica.add("t", &[row(6, "1", json!("9-secret"))]);
    let stopped = replica.run_once();
    assert!(!stopped.stderr.contains("-secret"), "{}", stopped.stderr);
    stopped.assert_error(&["line 3", "`computed.card`"]);
    let stored = |id, card| json!({"id": id, "card": card, "pin": 1, "note": "kept"});
    replica.assert_read("t", &[stored(1, 42)]);

    let log = replica.run("run", &SETTING_ASIDE).assert_success().stderr;
    replica.assert_read("t", &[stored(1, 42), stored(5, 2)]);
    let letters = replica.run("dead-letters list", &[]).assert_success().stdout;
    assert!(letters.contains("line 4") && letters.contains("`pin`: the value does not fit int"), "{letters}");
    assert!(
        !log.contains("-secret") && !letters.contains("-secret") && !is_in_files(&replica.path("state"), "-secret")
    );
    let listed = replica.run("dead-letters list", &["--format", "json"]).assert_success().stdout;
    let value = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, r#"{"id":3,"note":"kept"}"#);
    assert!(listed.contains(&value), "{listed}");
}

#[test]
fn a_column_that_is_null_so_far_is_null_and_one_that_the_rows_lack_stops_the_table() {
    let lake = Lake::from_files("json", "filter: deleted_at IS NULL AND tenant <> 'test'", "");
    lake.add(&[json!({"id": 1, "deleted_at": null, "tennant": "a"})]);
    lake.run_once().assert_error(&["`filter` reads `tenant`", "did you mean `tennant`?", "`columns`"]);
    edit_config(&lake, "AND tenant", "AND tennant");
    lake.load(&[json!({"id": 2, "deleted_at": "2026-01-01", "tennant": "a"}), json!({"id": 3, "TENNANT": "b"})]);
    assert_eq!(lake.ids(), [1, 3]);

    let sparse = Lake::from_files("json", "filter: deleted_at IS NULL, columns: {deleted_at: string}", "");
    sparse.load(&[json!({"id": 1})]);
    assert_eq!(sparse.ids(), [1]);
}

#[test]
fn a_replaced_column_does_not_slip_through_under_another_name() {
    let lake = Lake::from_files("json", "computed: {email: SHA256(email)}", "");
    lake.load(&[json!({"id": 1, "email": "a@x"})]);
    lake.add(&[json!({"id": 2, "contact": "b@x"})]);
    lake.run_once().assert_error(&["`contact`", "`email`"]);
    assert_eq!(lake.rows(), [json!({"id": 1, "email": sha256("a@x")})]);

    let constant = Lake::from_files("json", "computed: {ssn: \"'***'\"}", "");
    constant.load(&[json!({"id": 1, "ssn": "123"})]);
    constant.add(&[json!({"id": 2, "number": "456"})]);
    constant.run_once().assert_error(&["`number`", "`ssn`"]);

    let with_schema = Lake::from_files("debezium-json", "computed: {email: SHA256(email)}", "");
    let event = |name: &str, id: i64| stated(&[("id", "int64"), (name, "string")], json!({"id": id, name: "a@x"}));
    with_schema.load(&[event("email", 1)]);
    with_schema.add(&[event("contact", 2)]);
    with_schema.run_once().assert_error(&["`contact`", "`email`"]);
    assert_eq!(with_schema.ids(), [1]);
}

#[test]
fn expressions_read_metadata_nested_fields_and_json() {
    let table = "metadata: {changed_at: source.timestamp}, include: [id], columns: {home: row<city string>}, \
                 computed: {year: YEAR(changed_at), city: UPPER(home.city), tier: \"JSON_VALUE(extra, '$.tier')\"}";
    let lake = Lake::from_files("debezium-json", table, "tables: {t: {exclude: [changed_at]}}");
    lake.load(&[event("c", 5, json!({"id": 1, "home": {"city": "Oslo"}, "extra": r#"{"tier": "gold"}"#}))]);
    assert_eq!(lake.rows(), [json!({"id": 1, "city": "OSLO", "tier": "gold", "year": 2026})]);
}

#[test]
fn a_load_that_cannot_delete_drops_the_rows_outside_the_filter() {
    let lake = Lake::from_files(
        "csv",
        "filter: n > 1, columns: {id: int, n: int}",
        "hoodie.datasource.write.operation: bulk_insert",
    );
    lake.write("t/1.csv", "id,n\n1,1\n2,2\n3,\n");
    lake.run_once().assert_success();
    assert_eq!(json_lines(&lake.run("read", &[]).assert_success().stdout), [json!({"id": 2, "n": 2})]);
}
