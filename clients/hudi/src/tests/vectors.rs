//! Our keys, buckets and partitions against those that Spark wrote.

use anabranch_api::{parse_value, types};
use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::DataType;
use serde_json::Value;

use crate::{
    format::keys::{
        self, Buckets, Partitioning,
        time::{TimeOption, TimeOptions},
    },
    options::BucketHash,
};

const VECTORS: &str = include_str!("../../../../tests/fixtures/hudi-buckets.tsv");
const TIME_VECTORS: &str = include_str!("../../../../tests/fixtures/hudi-time-partitions.tsv");

fn column(type_name: &str, value: &Value) -> ArrayRef {
    let data_type: DataType = types::parse(if type_name == "long" { "bigint" } else { type_name }).unwrap();
    match value {
        Value::Null => new_null_array(&data_type, 1),
        Value::String(text) => parse_value(text, &data_type).unwrap(),
        other => parse_value(&other.to_string(), &data_type).unwrap(),
    }
}

#[test]
fn keys_and_buckets_are_sparks() {
    let mut spelled = 0;
    let mut hashed = 0;
    for line in VECTORS.lines().filter(|line| !line.starts_with('#')).skip(1) {
        let [release, fields, values, key, count, bucket, options] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let fields: Vec<_> = fields.split(", ").map(|field| field.split_once(' ').unwrap()).collect();
        let values: Vec<Value> = serde_json::from_str(values).unwrap();
        // Spark's other spelling of timestamps is not ours. A table that has it is refused.
        if !(fields[0].1 == "timestamp" && options != "-") {
            let columns: Vec<_> =
                fields.iter().zip(&values).map(|((_, type_name), value)| column(type_name, value)).collect();
            let parts: Vec<_> =
                fields.iter().zip(&columns).map(|((name, _), column)| (*name, column.as_ref())).collect();
            let names_single_key =
                options.contains("ComplexKeyGenerator") && release == "1.2.0" && !options.contains("new.encoding");
            let mut ours = String::new();
            assert!(keys::record_key(&mut ours, &parts, parts.len() > 1 || names_single_key, 0));
            assert_eq!(ours, key, "{line}");
            spelled += 1;
        }
        let hash_fields: Vec<_> = match options.strip_prefix("bucket.index.hash.field=") {
            Some(names) => names.split(',').map(str::to_owned).collect(),
            None => fields.iter().map(|(name, _)| (*name).to_owned()).collect(),
        };
        for (name, rule) in [("0.15.0", BucketHash::Hudi0_15), ("1.2.0", BucketHash::Hudi1_2)] {
            if release == "both" || release == name {
                let buckets = Buckets { count: count.parse().unwrap(), hash_fields: hash_fields.clone(), rule };
                assert_eq!(buckets.of(key).to_string(), bucket, "{name}: {line}");
                hashed += 1;
            }
        }
    }
    assert!(spelled > 100 && hashed > spelled, "{spelled}, {hashed}");
}

/// `None` if the column's type or its value is refused.
fn time_partition(options: &Value, column: &ArrayRef) -> Option<String> {
    let mut time_options = TimeOptions::default();
    for option in TimeOption::ALL {
        let name = option.key().strip_prefix("hoodie.keygen.timebased.").unwrap_or("logical");
        time_options.set(option, options[name].as_str().unwrap_or_default());
    }
    let field = "at".to_owned();
    let partitioning = Partitioning {
        fields: vec![field.clone()],
        hive_style: options["hive_style"] == "true",
        url_encode: options["urlencode"] == "true",
        time_fields: vec![field.clone()],
        time_options,
    };
    let format = partitioning.time_format().unwrap().unwrap();
    format.check_type(column.data_type()).ok()?;
    partitioning.folder(&field, &partitioning.value(Some(&format), &field, column, 0).ok()?).ok()
}

#[test]
fn partitions_by_time_are_sparks() {
    let lines: Vec<_> = TIME_VECTORS.lines().filter(|line| !line.starts_with('#')).skip(1).collect();
    assert!(lines.len() > 100);
    for line in lines {
        let [options, type_name, value, path] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let type_name = if type_name == "timestamp" { "timestamp(6)" } else { type_name };
        let column = column(type_name, &serde_json::from_str(value).unwrap());
        let ours = time_partition(&serde_json::from_str(options).unwrap(), &column);
        assert_eq!(ours.as_deref().unwrap_or("!"), path, "{line}");
    }
}
