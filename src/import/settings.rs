//! Keys and values that remember where they were written.

use super::remark::{Place, Refusal, Remarks};

/// Stands for the `$` of a reference that the importer wrote. A `${` of the user's own is text, and is escaped.
pub(super) const REFERENCE: char = '\0';

/// Keys are looked up by a search, so their number needs a bound.
const MAX_SETTINGS: usize = 1000;
/// Each table gets a copy of its source's and its sink's settings.
const MAX_BYTES: usize = 128 << 10;

/// A value that the environment gives.
pub(super) fn variable(name: &str) -> String {
    reference(&format!("env:{name}"))
}

pub(super) fn reference(inner: &str) -> String {
    format!("{REFERENCE}{{{inner}}}")
}

/// The items of a list in one piece of text.
pub(super) fn items(text: &str) -> Vec<String> {
    text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

#[derive(Debug, Clone)]
pub(crate) struct Setting {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) place: Place,
}

impl Setting {
    pub(super) fn is(&self, value: &str) -> bool {
        self.value.trim().eq_ignore_ascii_case(value)
    }

    /// The last part of a Java class's name.
    pub(super) fn class(&self) -> &str {
        self.value.trim().rsplit('.').next().unwrap_or_default()
    }
}

/// In the order in which they were written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings(Vec<Setting>);

impl Settings {
    /// Adds what a file says.
    pub(super) fn read(&mut self, key: &str, value: &str, place: &Place) -> Result<(), Refusal> {
        if key.contains(REFERENCE) || value.contains(REFERENCE) {
            return Err(place.refusal("an option cannot hold a NUL character"));
        }
        if self.0.len() >= MAX_SETTINGS {
            return Err(place.refusal(format!("there are more than the limit of {MAX_SETTINGS} options")));
        }
        if self.bytes() + key.len() + value.len() > MAX_BYTES {
            return Err(place.refusal(format!("the options are larger than the limit of {} KiB", MAX_BYTES >> 10)));
        }
        self.set(key, value, place);
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.iter().map(|setting| setting.key.len() + setting.value.len()).sum()
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<String>, place: &Place) {
        let setting = Setting { key: key.into(), value: value.into(), place: place.clone() };
        match self.0.iter_mut().find(|other| other.key == key) {
            Some(other) => *other = setting,
            None => self.0.push(setting),
        }
    }

    pub(super) fn set_default(&mut self, key: &str, value: impl Into<String>, place: &Place) {
        if self.get(key).is_none() {
            self.set(key, value, place);
        }
    }

    /// Lays `stronger` over these.
    pub(super) fn extend(&mut self, stronger: Self) {
        for setting in stronger.0 {
            self.set(&setting.key, setting.value, &setting.place);
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.key == key)
    }

    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.get(key).map(|setting| setting.value.as_str())
    }

    pub(super) fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.is(value))
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Setting> {
        let index = self.0.iter().position(|setting| setting.key == key)?;
        Some(self.0.remove(index))
    }

    pub(super) fn require(&mut self, key: &str, place: &Place) -> Result<Setting, Refusal> {
        self.take(key).ok_or_else(|| place.refusal(format!("`{key}` is not set")))
    }

    pub(super) fn take_all(&mut self, is_taken: impl Fn(&Setting) -> bool) -> Self {
        Self(self.0.extract_if(.., |setting| is_taken(setting)).collect())
    }

    /// Takes these keys out with a note. One that ends in `*` stands for all that start so.
    pub(super) fn drop_all(&mut self, keys: &[&str], why: &str, remarks: &mut Remarks) {
        for setting in self.take_all(|setting| is_among(&setting.key, keys)).iter() {
            remarks.dropped(&setting.place, &setting.key, why);
        }
    }

    /// Gives a setting the name `new`, which it then takes from any other.
    pub(super) fn rename(&mut self, old: &str, new: &str) {
        if let Some(setting) = self.take(old) {
            self.set(new, setting.value, &setting.place);
        }
    }

    pub(super) fn rename_prefix(&mut self, old: &str, new: &str) {
        for setting in self.take_all(|setting| setting.key.starts_with(old)).0 {
            self.set(&format!("{new}{}", &setting.key[old.len()..]), setting.value, &setting.place);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Setting> + Clone {
        self.0.iter()
    }

    /// A key that one of the two lacks, or that has another value in each.
    pub(super) fn difference<'a>(&'a self, other: &'a Self, except: &[&str]) -> Option<&'a str> {
        let mut keys = self.iter().chain(other.iter()).map(|setting| setting.key.as_str());
        keys.find(|key| !except.contains(key) && self.value(key) != other.value(key))
    }
}

pub(super) fn is_among(key: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| anabranch_config_schema::matches_pattern(pattern, key))
}
