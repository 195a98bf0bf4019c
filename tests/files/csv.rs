//! CSV as people save it.

use serde_json::json;

use super::{append, load, rows_of, utf16};

const CLEAN: &str = "id,zip_code,price,note\n1,007,1.50,\"größe, \"\"x\"\"\"\n2,010,,\"two\nlines\"\n";
const TYPES: &str = "columns: {id: int, price: 'decimal(5,2)'}";

#[test]
fn saved_forms_give_the_rows_of_the_clean_file() {
    let expected = [
        json!({"id": 1, "zip_code": "007", "price": "1.50", "note": "größe, \"x\""}),
        json!({"id": 2, "zip_code": "010", "price": null, "note": "two\nlines"}),
    ];
    let separated = |by: &str| CLEAN.replace(',', by).replace(&format!("größe{by}"), "größe,");
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    for (form, content, source) in [
        ("clean", CLEAN.into(), ""),
        ("a byte order mark", format!("\u{feff}{CLEAN}").into_bytes(), ""),
        ("CRLF", CLEAN.replace("\"\n", "\"\r\n").replace("note\n", "note\r\n").into(), ""),
        ("no last line end", CLEAN.trim_end().into(), ""),
        ("UTF-16 with tabs", utf16(&separated("\t")), ""),
        ("semicolons under a hint", format!("sep=;\n{}", separated(";")).into(), ""),
        ("a decimal comma", separated(";").replace("1.50", "1,50").into(), ""),
        ("a stated decimal comma", separated(";").replace("1.50", "1,500").into(), "csv.decimal-separator: ','"),
        ("a title", format!("Orders, as of today,,\n\n{CLEAN}").into(), ""),
        ("blank rows", CLEAN.replace("\n2", "\n\n,,,\n2").into(), ""),
        ("other header case", CLEAN.replace("id,zip_code,price,note", "ID, Zip Code ,PRICE,Note").into(), ""),
        ("an empty last column", CLEAN.replace("\"\n", "\",\n").replace("note\n", "note,\n").into(), ""),
        ("spaces after commas", separated(", ").into(), ""),
        ("signs in the header", CLEAN.replace("zip_code,price", "zip-code,Price ($)").into(), ""),
        ("a stated delimiter", separated("^").into(), "csv.field-delimiter: '^'"),
        ("a stated null", CLEAN.replace(",,", ",NULL,").into(), "csv.null-literal: 'NULL'"),
        ("a stated encoding", latin, "encoding: windows-1252"),
    ] {
        assert_eq!(rows_of("in.csv", content, &format!("format: csv, {source}"), TYPES), expected, "{form}");
    }
}

#[test]
fn what_cannot_be_read_one_way_is_refused_with_its_row() {
    for (content, parts) in [
        (&b"id,note\n1,a\n2,gr\xf6\xdfe\n"[..], &["line 3", "not UTF-8", "`encoding`"][..]),
        (b"id,note\n1,a\n2,a,b\n", &["line 3", "this row has 3"]),
        (b"id,note\n1,a\n2\n", &["line 3", "this row has 1"]),
        (b"id,note\n1,a\n2,\"open\n3,b\n", &["line 3", "ends within this record"]),
        (b"id,note\r\n1,a\r\n\r\n2,\"open\r\n3,\"b\r\n", &["line 4", "text follows a closing quote"]),
        (b"id,,note\n1,,a\n2,x,b\n", &["line 3", "field 2 has a value, but no name"]),
        (b"id,note\n1,a\nid,note\n", &["line 3", "the header appears again"]),
        (b"id;price\n1;1.5\n2;1,500\n", &["line 3", "column `price`", "\"1,500\"", "`csv.decimal-separator`"]),
        (b"id;price\n1;950\n2;1.000\n", &["line 3", "column `price`", "\"1.000\"", "`csv.decimal-separator`"]),
        (b"id;price\n1;1,5\n2;1.200\n", &["line 3", "column `price`", "\"1.200\"", "`csv.decimal-separator`"]),
    ] {
        let (lake, finished) = load("in.csv", content, "format: csv", TYPES);
        finished.assert_error(parts);
        assert_eq!(lake.ids(), [1]);
    }
    load("in.csv", b"id,note\n1,\x81\n", "format: csv, encoding: shift_jis", TYPES)
        .1
        .assert_error(&["line 2", "stated encoding"]);
    load("in.csv", &utf16("id,note\n1,a\n")[2..], "format: csv", TYPES).1.assert_error(&["line 1", "`encoding`"]);
    load("in.csv", "id^note\n1^a\n", "format: csv", TYPES).1.assert_error(&["no header", "csv.field-delimiter"]);
    load("in.csv", "id,note,NOTE\n", "format: csv", TYPES).1.assert_error(&["names \"note\" twice", "`rename`"]);
}

#[test]
fn the_config_may_give_a_heading_as_it_is_written_or_in_its_plain_form() {
    let content = "Order ID,note,NOTE,Price ($),Price (€),Card No\n1,a,b,2,3,4111\n";
    let expected = [json!({"order_id": 1, "note": "a", "second": "b", "price": 2, "euros": "3"})];
    for (key, price, card) in [("Order ID", "Price ($)", "Card No"), ("order_id", "price", "card_no")] {
        let table = format!(
            "key: [{key}], columns: {{{key}: int, {price}: int}}, exclude: [{card}], \
             rename: {{NOTE: second, Price (€): euros}}"
        );
        assert_eq!(rows_of("in.csv", content, "format: csv", &table), expected);
    }
}

#[test]
fn include_and_exclude_hold_for_the_plain_form_of_a_heading_that_is_also_listed_as_written() {
    let without = json!({"id": 1, "v": "a"});
    let with = json!({"id": 1, "card_number": "4111"});
    for (table, expected) in [
        ("exclude: [card_*], include: [id, v, Card Number]", &without),
        ("exclude: [card_number], rename: {Card Number: cc}", &without),
        ("include: [id, card_number], rename: {Card Number: cc}", &with),
    ] {
        let table = format!("columns: {{id: int}}, {table}");
        let rows = rows_of("in.csv", "id,Card Number,v\n1,4111,a\n", "format: csv", &table);
        assert_eq!(rows, std::slice::from_ref(expected), "{table}");
    }
}

#[test]
fn a_renamed_heading_does_not_leave_its_column_unasked() {
    let rename = "--set=tables.t.rename.Unit Price=price";
    let (lake, finished) = load("in.csv", "id,Unit Price\n1,5\n", "format: csv", "columns: {id: int}");
    finished.assert_success();
    append(&lake, "in.csv", "2,6\n");
    lake.run("run", &["--once", rename]).assert_error(&["as the column `unit_price`", "out of `rename`"]);
    lake.run_once().assert_success();
    append(&lake, "in.csv", "3,7\n");
    lake.run("run", &["--once", rename, "--set=tables.t.columns.Unit Price=int"]).assert_success();
    let expected = [
        json!({"id": 1, "unit_price": "5", "price": null}),
        json!({"id": 2, "unit_price": "6", "price": null}),
        json!({"id": 3, "unit_price": null, "price": 7}),
    ];
    assert_eq!(lake.rows(), expected);
}

#[test]
fn a_date_that_can_be_read_two_ways_loads_once_the_named_setting_is_made() {
    let types = "columns: {id: int, day: date}";
    for (name, content, format) in [
        ("in.csv", "id,day\n1,15.03.2024\n2,3/4/2024\n", "csv"),
        ("in.json", "{\"id\": 1, \"day\": \"15 Mar 2024\"}\n{\"id\": 2, \"day\": \"3/4/2024\"}\n", "json"),
    ] {
        load(name, content, &format!("format: {format}"), types).1.assert_error(&["column `day`", "`date-order`"]);
        let rows = rows_of(name, content, &format!("format: {format}, date-order: day-first"), types);
        assert_eq!(rows, [json!({"id": 1, "day": "2024-03-15"}), json!({"id": 2, "day": "2024-04-03"})]);
    }
}

#[test]
fn a_point_before_three_digits_is_decimal_where_the_file_shows_that() {
    for content in ["id;price;note\n1;1.200;a\n2;0.5;b\n", "id\tprice\tnote\n1\t1.200\t3,7\n2\t0.5\tb\n"] {
        assert_eq!(rows_of("in.csv", content, "format: csv", TYPES)[0]["price"], "1.20", "{content:?}");
    }
}
