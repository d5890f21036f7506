//! A cell: a value with its unit, or nothing.

use std::borrow::Cow;

use gpuscope_model::{Keyword, units};

use super::escape;

pub enum Value<'a> {
    Missing,
    /// Nothing belongs here, as on the later lines of a long row.
    Blank,
    Approximate(Box<Value<'a>>),
    /// An id or other number that is not a quantity.
    Number(i64),
    Count(u64),
    DurationNs(i64),
    /// Since the start of the recording.
    MomentNs(i64),
    Bytes(u64),
    BytesPerS(u64),
    Percent(f64),
    /// With their signs.
    ChangeNs(i64),
    ChangePercent(f64),
    Ratio(f64),
    Real(f64),
    /// With so many decimals, for programs too.
    Fixed(f64, usize),
    /// A number that is written already, with its unit. It is for people.
    Quantity(String),
    Flag(bool),
    Text(Cow<'a, str>),
}

/// Makes a cell of a value that may be missing.
pub fn maybe<'a, T>(value: Option<T>, cell: impl FnOnce(T) -> Value<'a>) -> Value<'a> {
    value.map_or(Value::Missing, cell)
}

pub fn number<'a>(value: impl Into<i64>) -> Value<'a> {
    Value::Number(value.into())
}

pub fn text<'a>(value: impl Into<Cow<'a, str>>) -> Value<'a> {
    Value::Text(value.into())
}

pub fn keyword<'a>(value: impl Keyword) -> Value<'a> {
    text(value.as_str())
}

impl Value<'_> {
    pub fn is_left_aligned(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Flag(_))
    }

    pub fn for_people(&self) -> String {
        match self {
            Self::Missing => "-".to_owned(),
            Self::Blank => String::new(),
            Self::Approximate(value) => format!("~{}", value.for_people()),
            Self::Number(number) => number.to_string(),
            Self::Count(count) => units::count(*count),
            Self::DurationNs(ns) => units::duration(*ns),
            Self::MomentNs(ns) => units::moment(*ns),
            Self::Bytes(bytes) => units::bytes(*bytes),
            Self::BytesPerS(rate) => units::rate(*rate),
            Self::Percent(percent) if (f64::MIN_POSITIVE..0.05).contains(percent) => "<0.1%".to_owned(),
            Self::Percent(percent) => format!("{percent:.1}%"),
            Self::ChangeNs(ns) => format!("{}{}", if *ns > 0 { "+" } else { "" }, units::duration(*ns)),
            Self::ChangePercent(percent) if percent.abs() < 0.05 => "0.0%".to_owned(),
            Self::ChangePercent(percent) => format!("{percent:+.1}%"),
            Self::Ratio(ratio) if (f64::MIN_POSITIVE..0.005).contains(ratio) => "<0.01".to_owned(),
            Self::Ratio(ratio) => format!("{ratio:.2}"),
            Self::Real(_) | Self::Fixed(..) => self.for_programs("", str::to_owned),
            Self::Quantity(words) => words.clone(),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
            Self::Text(text) => escape::for_terminal(text).into_owned(),
        }
    }

    /// In base units, with `missing` and `quote` as the format has them.
    pub fn for_programs(&self, missing: &str, quote: impl Fn(&str) -> String) -> String {
        match self {
            Self::Missing | Self::Blank => missing.to_owned(),
            Self::Approximate(value) => value.for_programs(missing, quote),
            Self::Number(value) | Self::DurationNs(value) | Self::MomentNs(value) | Self::ChangeNs(value) => {
                value.to_string()
            }
            Self::Count(value) | Self::Bytes(value) | Self::BytesPerS(value) => value.to_string(),
            Self::Percent(value) | Self::ChangePercent(value) | Self::Ratio(value) => {
                serde_json::Value::from(*value).to_string()
            }
            Self::Real(value) => value.to_string(),
            Self::Fixed(value, decimals) => format!("{value:.decimals$}"),
            Self::Quantity(words) => quote(words),
            Self::Flag(flag) => flag.to_string(),
            Self::Text(text) => quote(text),
        }
    }
}
