//! The name of a secret where it stands in a text, and which word or literal after it is its value.

use super::values::{is_flag, is_secret};
use super::vocabulary::{self, Kind, Meaning, is_variable};
use super::{JUDGED_BYTES, Span};

/// What may come before the secret in an `Authorization` header.
const SCHEMES: [&str; 6] = ["bearer ", "basic ", "token ", "apikey ", "digest ", "negotiate "];
/// Calls that give their literal back as it is.
const WRAPPERS: [&str; 8] = ["from(", "new(", "Some(", "Str(", "str(", "String(", "string(", "strdup("];
/// What comes before the value that is taken if no other is given.
const DEFAULTS: [&str; 5] = ["default=", ")or", "]or", "||", "??"];
const QUOTES: [char; 3] = ['\\', '"', '\''];

pub fn scheme_length(value: &str) -> usize {
    let starts_with =
        |scheme: &&str| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    SCHEMES.into_iter().find(starts_with).map_or(0, str::len)
}

/// The code between a name and a literal, without spaces, and without the brackets of `x["name"]` or `char name[8]`.
fn link(between: &str) -> String {
    let link: String = between.trim_start_matches(QUOTES).split_whitespace().collect();
    let after_brackets = link.trim_start_matches(|letter: char| letter == '[' || letter.is_ascii_digit());
    after_brackets.strip_prefix(']').unwrap_or(&link).to_owned()
}

/// What follows the `=` of `= x` and `: type = x`, or the colon of `: x`.
fn right_side(link: &str) -> Option<&str> {
    let is_type = |left: &str| left.starts_with(':') && !left.contains([',', ')', '"']);
    match link.split_once('=') {
        Some((left, right)) if left.is_empty() || is_type(left) => Some(right),
        _ => link.strip_prefix(':').filter(|right| !right.starts_with(':')),
    }
}

/// Whether an argument or an item comes next, as after `(` or `["a",`.
fn is_open_list(code: &str) -> bool {
    code.starts_with(['(', '['])
        && !code.contains([')', ']', '{', '=', ':'])
        && code.ends_with(['(', '[', ','])
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a str,
    /// All the text before it.
    pub before: &'a str,
    pub meaning: Meaning,
}

impl<'a> Name<'a> {
    pub fn at(text: &'a str, word: Span) -> Option<Self> {
        let (before, text) = (&text[..word.start], &text[word]);
        Some(Self { text, before, meaning: vocabulary::meaning(text)? })
    }

    pub fn end(&self) -> usize {
        self.before.len() + self.text.len()
    }

    pub fn is_flag(&self) -> bool {
        self.text.starts_with('-')
    }

    /// Where the syntax is not clear, only a value that looks random counts.
    pub fn kind_if(&self, is_clear: bool) -> Kind {
        if is_clear { self.meaning.kind } else { Kind::Doubtful }
    }

    /// Of a value that follows after a space or as the next argument.
    pub fn kind_of_next_word(&self) -> Option<Kind> {
        let command = self.before.trim_end_matches([' ', '\0']);
        let is_set = ["set", "setenv", "define", "-env", "-genv"].iter().any(|verb| command.ends_with(verb));
        match self.text {
            _ if self.is_flag() || is_set => Some(self.kind_if(!self.meaning.is_action)),
            "Bearer" => Some(Kind::Token),
            "login" | "bearer" | "token" | "authtoken" | "add-authtoken" => Some(Kind::Doubtful),
            // A setting and its value may be two arguments, as in `WANDB.API_KEY x`.
            _ if !self.meaning.is_one_word && self.meaning.kind >= Kind::Credential => Some(Kind::Doubtful),
            _ => None,
        }
    }

    /// Of a literal that is not assigned to the name, but passed to it or with it.
    fn kind_of_argument(&self, code: &str, is_quoted: bool) -> Option<Kind> {
        let Meaning { kind, is_action, .. } = self.meaning;
        let is_sure = !is_action && (kind >= Kind::Credential || is_variable(self.text));
        let is_login = matches!(self.text.rsplit('.').next(), Some("login" | "auth"))
            || self.text.ends_with("BasicAuth");
        let is_first_argument = self.before.trim_end_matches(QUOTES).ends_with('(');
        Some(match code {
            "==" | "!=" | "{" => self.kind_if(is_sure),
            // As in `["--password", "x"]` and `setenv("TOKEN", "x")`.
            "," if is_quoted => self.kind_if(self.is_flag() && !is_action || is_first_argument && is_sure),
            _ if is_open_list(code) && is_login => Kind::Credential,
            _ if is_open_list(code) => self.kind_if(is_sure),
            _ if code.contains(';') => return None,
            _ if DEFAULTS.iter().any(|end| code.ends_with(end)) => self.kind_if(is_sure || self.is_flag()),
            _ if kind == Kind::Doubtful || code.contains(['=', ')', '\0']) => return None,
            _ => Kind::Doubtful,
        })
    }

    /// Whether a literal with this value is a secret, if `between` is the text from the name to it.
    pub fn takes_literal(&self, between: &str, value: &str) -> bool {
        if between.len() > JUDGED_BYTES {
            return false;
        }
        let (link, is_quoted) = (link(between), between.starts_with(QUOTES));
        let is_wrapped =
            |right: &str| WRAPPERS.iter().any(|end| right.ends_with(end)) && !right.contains([',', ';']);
        let is_name = is_flag(value)
            || value.contains('_') && is_variable(value) && vocabulary::meaning(value).is_some();
        let kind = match right_side(&link).filter(|right| !right.starts_with('=')) {
            Some(right) if matches!(right, "" | ">") || is_wrapped(right) => Some(self.meaning.kind),
            _ if link.is_empty() => self.kind_of_next_word().filter(|_| !is_quoted && !is_flag(value)),
            Some("{") => None,
            None if self.text == "Bearer" && link.trim_start_matches(QUOTES) == "+" => Some(Kind::Token),
            _ if is_name => None,
            right => self.kind_of_argument(right.unwrap_or(&link), is_quoted),
        };
        kind.is_some_and(|kind| is_secret(kind, value))
    }
}
