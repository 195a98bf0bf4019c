//! The job's time zone, and the time that date macros start from.

use std::str::FromStr;

use anabranch_config_schema::nearest;
use jiff::{
    Timestamp, ZonedDateTime,
    civil::DateTime,
    tz::{self, TimeZone},
};

#[derive(Debug, Clone, Copy)]
pub(super) enum Now {
    Instant(Timestamp),
    /// As read from a clock in the job's time zone.
    Local(DateTime),
}

impl FromStr for Now {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.parse().map(Self::Instant).or_else(|_| text.parse().map(Self::Local)))
            .map_err(|_| "expected a time such as 2025-03-01, 2025-03-01T06:00 or 2025-03-01T06:00:00Z")
    }
}

impl Now {
    /// The error is a sentence for a diagnostic.
    pub(super) fn in_zone(self, name: &str) -> Result<ZonedDateTime, String> {
        let zone = time_zone(name)?;
        match self {
            Self::Instant(instant) => Ok(instant.to_zoned_datetime(zone)),
            Self::Local(time) => {
                time.to_zoned_datetime(zone).map_err(|_| "`--now` is out of range in this time zone".into())
            }
        }
    }
}

pub(super) fn time_zone(name: &str) -> Result<TimeZone, String> {
    let name = name.trim();
    anabranch_expr::time_zone(name).ok_or_else(|| {
        let names: Vec<_> = tz::db().available().map(|name| name.to_string()).collect();
        let help = match nearest(name, names.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if names.is_empty() => "install `tzdata`, or give an offset such as `+08:00`".into(),
            None => "expected a name such as `Europe/Berlin`, or an offset such as `+08:00`".into(),
        };
        format!("there is no time zone `{name}`; {help}")
    })
}
