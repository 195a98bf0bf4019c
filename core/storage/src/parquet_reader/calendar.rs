//! The calendar of Java's old date classes, which is the Julian one before 15 October 1582.
//!
//! Spark 2 and Hive count days in it, and so does Spark 3 in its `LEGACY` mode. A value is *rebased* to the count that
//! has the same year, month, day and time in the Gregorian calendar, as Spark does when it reads such a file.

use jiff::{
    SignedDuration, civil,
    tz::{AmbiguousOffset, Offset, TimeZone},
};
use parquet::file::metadata::FileMetaData;

use super::note;

const DAY_SECONDS: i64 = 86_400;
/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01, in seconds since 1970. The old classes know no changes of a time zone before it.
const FIRST_AGREED_SECOND: i64 = -2_208_988_800;

/// Which of a file's values are in the old calendar.
pub(super) struct Calendars {
    pub(super) has_old_dates: bool,
    /// This covers the timestamps that are not INT96.
    pub(super) has_old_timestamps: bool,
    pub(super) has_old_int96: bool,
    /// The zone in which the writer counted days, or its name if we do not know it.
    zone: Result<Zone, String>,
}

struct Zone {
    rules: TimeZone,
    /// What the old classes take for the zone's offset before 1900.
    standard_seconds: i64,
}

impl Calendars {
    pub(super) fn of(file: &FileMetaData) -> Self {
        let has = |key| note(file, key).is_some();
        // Spark has written its version since 2.4.1, and its schema from the start.
        let is_early_spark = has("org.apache.spark.sql.parquet.row.metadata")
            && file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
        let spark = note(file, "org.apache.spark.version").map_or(is_early_spark.then_some((2, 0)), major_and_minor);
        let is_before = |version| spark.is_some_and(|spark| spark < version);
        let has_old_timestamps = is_before((3, 0)) || has("org.apache.spark.legacyDateTime");
        let has_old_dates = has_old_timestamps || note(file, "writer.date.proleptic") == Some("false");
        let has_old_int96 = is_before((3, 1)) || has("org.apache.spark.legacyINT96");
        // Without a name, the values are what Spark shows in a session in UTC.
        let name = note(file, "org.apache.spark.timeZone").unwrap_or("UTC");
        let zone = Zone::named(name).ok_or_else(|| name.to_owned());
        Self { has_old_dates, has_old_timestamps, has_old_int96, zone }
    }

    /// How many seconds a timestamp moves when it is rebased. `second` counts from 1970.
    pub(super) fn shift(&self, second: i64) -> Result<i64, String> {
        if second >= FIRST_AGREED_SECOND {
            return Ok(0);
        }
        let zone = self.zone.as_ref().map_err(|name| {
            format!("a time before 1900 depends on the writer's time zone `{name}`, which this machine's tzdata lacks")
        })?;
        let local = second + zone.standard_seconds;
        let local = rebase_day(local.div_euclid(DAY_SECONDS)) * DAY_SECONDS + local.rem_euclid(DAY_SECONDS);
        let clock = civil::date(1970, 1, 1).at(0, 0, 0, 0).saturating_add(SignedDuration::from_secs(local));
        Ok(local - offset_seconds(&zone.rules, clock) - second)
    }
}

impl Zone {
    fn named(name: &str) -> Option<Self> {
        let rules = fixed_offset(name).map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok())?;
        // Spark has a table of these offsets, which dates from about this year. Summer time only adds to them.
        let [january, july] = [1, 7].map(|month| offset_seconds(&rules, civil::date(2021, month, 15).at(12, 0, 0, 0)));
        Some(Self { standard_seconds: january.min(july), rules })
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

/// Java's names of zones without rules, such as `UTC`, `Z`, `GMT+8` and `-03:30`.
fn fixed_offset(name: &str) -> Option<Offset> {
    let offset = ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let (sign, clock) = match offset.split_at_checked(1) {
        None => return Some(Offset::UTC),
        Some(("+", clock)) => (1, clock),
        Some(("-", clock)) => (-1, clock),
        Some(_) => return None,
    };
    let (hours, minutes) = clock.split_once(':').or(clock.split_at_checked(2)).unwrap_or((clock, ""));
    let minutes = if minutes.is_empty() { 0 } else { minutes.parse::<u8>().ok()? };
    Offset::from_seconds(sign * (i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes) * 60)).ok()
}

/// Where the clocks were changed, Spark takes the later of the two instants.
fn offset_seconds(rules: &TimeZone, clock: civil::DateTime) -> i64 {
    match rules.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds().into(),
    }
}

/// Both count from 1970. A 29 February that only the Julian calendar has becomes 1 March, as in Spark.
pub(super) fn rebase_day(day: i64) -> i64 {
    /// 1 March of the year 0 in the Julian calendar, in days since 1970.
    const JULIAN_START: i64 = -719_470;
    const JULIAN_CENTURY_DAYS: i64 = 36_525;
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // The calendars agree in the years 200 to 299, and part by a day in three of four centuries.
    let century = (day - JULIAN_START).div_euclid(JULIAN_CENTURY_DAYS);
    day + 2 - century + century.div_euclid(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_names_of_fixed_zones_are_known() {
        let names = ["UTC", "Z", "GMT+8", "UTC+08:00", "-03:30", "+0545", "Zulu"];
        let minutes = names.map(|name| fixed_offset(name).map(|offset| offset.seconds() / 60));
        assert_eq!(minutes, [Some(0), Some(0), Some(480), Some(480), Some(-210), Some(345), None]);
    }
}
