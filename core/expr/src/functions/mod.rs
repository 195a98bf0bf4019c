//! The operators and functions by name, and those that are refused.

mod arithmetic;
mod cast;
mod compare;
mod encode;
mod java_regex;
mod json;
mod logic;
mod nested;
mod pattern;
mod text;
mod time;
mod time_text;

use std::ops::Range;

use anabranch_api::nearest;

use crate::Fault;
use crate::call::{Call, Planned};

pub(crate) struct Function {
    pub name: &'static str,
    least_args: usize,
    most_args: usize,
    pub bind: fn(Call) -> Planned,
}

const MANY: usize = usize::MAX;

const fn function(name: &'static str, least_args: usize, most_args: usize, bind: fn(Call) -> Planned) -> Function {
    Function { name, least_args, most_args, bind }
}

/// These have a syntax of their own, which fixes the number of arguments.
static OPERATORS: &[Function] = &[
    function("AND", 2, MANY, logic::and_or),
    function("OR", 2, MANY, logic::and_or),
    function("NOT", 1, 1, logic::not),
    function("IS NULL", 1, 1, logic::is_null),
    function("IS TRUE", 1, 1, logic::is_true_or_false),
    function("IS FALSE", 1, 1, logic::is_true_or_false),
    function("CASE", 2, MANY, logic::case),
    function("=", 2, 2, compare::operator),
    function("<>", 2, 2, compare::operator),
    function("<", 2, 2, compare::operator),
    function("<=", 2, 2, compare::operator),
    function(">", 2, 2, compare::operator),
    function(">=", 2, 2, compare::operator),
    function("IS DISTINCT FROM", 2, 2, compare::is_distinct),
    function("BETWEEN", 3, 3, compare::between),
    function("IN", 2, MANY, compare::is_in),
    function("LIKE", 2, 3, pattern::like),
    function("+", 1, 2, arithmetic::operator),
    function("-", 1, 2, arithmetic::operator),
    function("*", 2, 2, arithmetic::operator),
    function("/", 2, 2, arithmetic::operator),
    function("%", 2, 2, arithmetic::modulo),
    function("||", 2, MANY, text::concat),
    function(".", 1, 1, nested::field),
    function("[]", 2, 2, nested::item),
    function("DATE", 1, 1, cast::literal),
    function("TIME", 1, 1, cast::literal),
    function("TIMESTAMP", 1, 1, cast::literal),
    function("INTERVAL", 2, 3, time::add_interval),
];

static FUNCTIONS: &[Function] = &[
    function("CAST", 1, 1, cast::cast),
    function("TRY_CAST", 1, 1, cast::cast),
    function("IF", 3, 3, logic::case),
    function("COALESCE", 1, MANY, logic::coalesce),
    function("IFNULL", 2, 2, logic::coalesce),
    function("NULLIF", 2, 2, logic::null_if),
    function("GREATEST", 1, MANY, compare::extreme),
    function("LEAST", 1, MANY, compare::extreme),
    function("MOD", 2, 2, arithmetic::modulo),
    function("ABS", 1, 1, arithmetic::abs),
    function("SIGN", 1, 1, arithmetic::sign),
    function("FLOOR", 1, 1, floor_or_ceil),
    function("CEIL", 1, 1, floor_or_ceil),
    function("CEILING", 1, 1, floor_or_ceil),
    function("ROUND", 1, 2, arithmetic::round),
    function("TRUNCATE", 1, 2, arithmetic::round),
    function("POWER", 2, 2, arithmetic::power),
    function("SQRT", 1, 1, arithmetic::square_root),
    function("CONCAT", 1, MANY, text::concat),
    function("CONCAT_WS", 2, MANY, text::concat_with_separator),
    function("UPPER", 1, 1, text::upper),
    function("LOWER", 1, 1, text::lower),
    function("INITCAP", 1, 1, text::capitalize),
    function("TRIM", 1, 2, text::trim),
    function("LTRIM", 1, 2, text::trim),
    function("RTRIM", 1, 2, text::trim),
    function("SUBSTRING", 2, 3, text::substring),
    function("SUBSTR", 2, 3, text::substring),
    function("LEFT", 2, 2, text::left),
    function("RIGHT", 2, 2, text::right),
    function("CHAR_LENGTH", 1, 1, text::length),
    function("CHARACTER_LENGTH", 1, 1, text::length),
    function("POSITION", 2, 2, text::locate),
    function("LOCATE", 2, 3, text::locate),
    function("INSTR", 2, 2, text::instr),
    function("REPLACE", 3, 3, text::replace),
    function("OVERLAY", 3, 4, text::overlay),
    function("LPAD", 3, 3, text::pad),
    function("RPAD", 3, 3, text::pad),
    function("REPEAT", 2, 2, text::repeat),
    function("REVERSE", 1, 1, text::reverse),
    function("SPLIT_INDEX", 3, 3, text::split_index),
    function("CHR", 1, 1, text::character),
    function("REGEXP", 2, 2, pattern::matches),
    function("REGEXP_EXTRACT", 2, 3, pattern::extract),
    function("REGEXP_REPLACE", 3, 3, pattern::replace),
    function("HEX", 1, 1, encode::hex),
    function("TO_BASE64", 1, 1, encode::to_base64),
    function("FROM_BASE64", 1, 1, encode::from_base64),
    function("MD5", 1, 1, encode::md5),
    function("SHA1", 1, 1, encode::sha),
    function("SHA256", 1, 1, encode::sha),
    function("SHA384", 1, 1, encode::sha),
    function("SHA512", 1, 1, encode::sha),
    function("SHA2", 2, 2, encode::sha2),
    function("HMAC_SHA256", 2, 2, encode::hmac_sha256),
    function("EXTRACT", 1, 1, time::extract),
    function("YEAR", 1, 1, time::extract),
    function("QUARTER", 1, 1, time::extract),
    function("MONTH", 1, 1, time::extract),
    function("WEEK", 1, 1, time::extract),
    function("DAYOFYEAR", 1, 1, time::extract),
    function("DAYOFMONTH", 1, 1, time::extract),
    function("DAYOFWEEK", 1, 1, time::extract),
    function("HOUR", 1, 1, time::extract),
    function("MINUTE", 1, 1, time::extract),
    function("SECOND", 1, 1, time::extract),
    function("TIMESTAMPADD", 2, 2, time::add),
    function("TIMESTAMPDIFF", 2, 2, time::difference),
    function("TO_TIMESTAMP_LTZ", 2, 2, time::from_epoch),
    function("DATE_FORMAT", 2, 2, time_text::date_format),
    function("FROM_UNIXTIME", 1, 2, time_text::from_unix_time),
    function("UNIX_TIMESTAMP", 1, 2, time_text::unix_timestamp),
    function("TO_DATE", 1, 2, time_text::to_date),
    function("TO_TIMESTAMP", 1, 2, time_text::to_timestamp),
    function("CONVERT_TZ", 3, 3, time_text::convert_zone),
    function("CARDINALITY", 1, 1, nested::cardinality),
    function("JSON_VALUE", 4, 4, json::value),
];

const CHANGING: &str = "NOW CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_ROW_TIMESTAMP CURRENT_WATERMARK \
                        CURRENT_DATABASE LOCALTIME LOCALTIMESTAMP PROCTIME RAND RAND_INTEGER RANDOM UUID";

const AGGREGATES: &str = "COUNT SUM AVG MIN MAX COLLECT LISTAGG ARRAY_AGG JSON_ARRAYAGG JSON_OBJECTAGG FIRST_VALUE \
                          LAST_VALUE STDDEV STDDEV_POP STDDEV_SAMP VARIANCE VAR_POP VAR_SAMP ROW_NUMBER RANK \
                          DENSE_RANK NTILE LAG LEAD TUMBLE HOP SESSION CUMULATE";

/// Names from other dialects of SQL.
const ELSEWHERE: &[(&str, &str)] = &[
    ("DATE", "write CAST(x AS DATE)"),
    ("DAY", "write DAYOFMONTH(x)"),
    ("DATE_TRUNC", "write FLOOR(x TO DAY)"),
    ("DATE_ADD", "write TIMESTAMPADD(DAY, 1, x)"),
    ("DATEDIFF", "write TIMESTAMPDIFF(DAY, x, y)"),
    ("TO_CHAR", "write DATE_FORMAT(x, 'yyyy-MM-dd')"),
    ("LENGTH", "write CHAR_LENGTH(x)"),
    ("LEN", "write CHAR_LENGTH(x)"),
    ("NVL", "write COALESCE(x, y)"),
    ("SPLIT_PART", "write SPLIT_INDEX(x, ',', 0), which counts from 0"),
    ("SHA224", "write SHA256(x)"),
    ("JSON_EXTRACT", "write JSON_VALUE(x, '$.name')"),
    ("GET_JSON_OBJECT", "write JSON_VALUE(x, '$.name')"),
];

pub(crate) fn operator(name: &str, span: &Range<usize>) -> Result<&'static Function, Fault> {
    OPERATORS.iter().find(|operator| operator.name == name).map_or_else(|| named(name, span), Ok)
}

/// `name` is in upper case.
pub(crate) fn named(name: &str, span: &Range<usize>) -> Result<&'static Function, Fault> {
    if let Some(function) = FUNCTIONS.iter().find(|function| function.name == name) {
        return Ok(function);
    }
    if CHANGING.split(' ').any(|known| known == name) {
        return Err(changing(name, span));
    }
    if AGGREGATES.split(' ').any(|known| known == name) {
        let fault = Fault::new(span, format!("{name} works on many rows, and an expression sees one"));
        let is_extreme = matches!(name, "MIN" | "MAX");
        return Err(if is_extreme { fault.with_hint("LEAST and GREATEST compare values within a row") } else { fault });
    }
    let elsewhere = ELSEWHERE.iter().find(|(known, _)| *known == name).map(|(_, hint)| (*hint).to_owned());
    let meant = || nearest(name, FUNCTIONS.iter().map(|function| function.name));
    let hint = elsewhere.or_else(|| meant().map(|meant| format!("did you mean `{meant}`?")));
    Err(Fault { hint, ..Fault::new(span, format!("there is no function `{name}`")) })
}

fn changing(name: &str, span: &Range<usize>) -> Fault {
    Fault::new(span, format!("{name} differs between runs, so the table could not be rebuilt or verified"))
        .with_hint("use a column of the row, such as the time of its change")
}

impl Function {
    pub(crate) fn check_count(&self, count: usize, span: &Range<usize>) -> Result<(), Fault> {
        let expected = match (self.least_args, self.most_args) {
            (least, most) if (least..=most).contains(&count) => return Ok(()),
            _ if self.name == "UNIX_TIMESTAMP" && count == 0 => return Err(changing("UNIX_TIMESTAMP()", span)),
            (1, 1) => "1 argument".to_owned(),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} or {most} arguments"),
        };
        Err(Fault::new(span, format!("{} takes {expected}, not {count}", self.name)))
    }
}

fn floor_or_ceil(call: Call) -> Planned {
    if call.words.is_empty() { arithmetic::floor_or_ceil(call) } else { time::floor_or_ceil(call) }
}
