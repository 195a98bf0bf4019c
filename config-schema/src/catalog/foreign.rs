//! Real options of the tools that users come from, which are not parameters here.

/// Options that are treated alike. A key that ends in `.*` stands for every key below it.
#[derive(Debug, Clone, Copy)]
pub struct ForeignOption {
    pub(crate) keys: &'static [&'static str],
    pub(crate) support: Support,
    /// Why, or what to do instead.
    pub(crate) advice: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Support {
    Ignored,
    Only(&'static [&'static str]),
    Refused,
}

impl ForeignOption {
    /// Options that cannot change the data that is written. Setting one gives a warning.
    pub const fn ignored(keys: &'static [&'static str], advice: &'static str) -> Self {
        Self { keys, support: Support::Ignored, advice }
    }

    /// Options that are accepted, with a warning, if their value describes what happens anyway. Any other value is an
    /// error.
    pub const fn only(keys: &'static [&'static str], values: &'static [&'static str], advice: &'static str) -> Self {
        Self { keys, support: Support::Only(values), advice }
    }

    /// Options that are an error, because ignoring them would not do what the user asked for.
    pub const fn refused(keys: &'static [&'static str], advice: &'static str) -> Self {
        Self { keys, support: Support::Refused, advice }
    }

    pub(crate) fn is_harmless(&self, value: Option<&str>) -> bool {
        match self.support {
            Support::Ignored => true,
            Support::Only(values) => value.is_some_and(|v| values.iter().any(|ok| ok.eq_ignore_ascii_case(v.trim()))),
            Support::Refused => false,
        }
    }
}
