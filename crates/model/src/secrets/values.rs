//! Whether a value can be a secret, judging by its text.

use super::vocabulary::{self, Kind};

const LEAST_RANDOM_BYTES: usize = 10;
/// No word is longer.
const MAX_WORD_BYTES: usize = 20;
/// No identifier goes on for longer without a separator.
const MAX_READABLE_BYTES: usize = 31;

fn is_random_run(run: &str) -> bool {
    let words = run.split(|letter: char| !letter.is_ascii_lowercase());
    // Each with the capital or digit beside it.
    let readable_bytes: usize =
        words.filter(|word| (3..=MAX_WORD_BYTES).contains(&word.len())).map(|word| word.len() + 1).sum();
    run.len() > MAX_READABLE_BYTES || run.len() >= LEAST_RANDOM_BYTES && readable_bytes * 3 < run.len() * 2
}

/// Whether a text has a long stretch of letters and digits that is not made of words.
pub fn looks_random(text: &str) -> bool {
    let is_variable = vocabulary::is_variable(text) && text.contains('_') && !text.contains(char::is_numeric);
    !is_variable
        && text.contains(char::is_alphabetic)
        && text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_random_run)
}

/// Such as `$HF_TOKEN`, `$(cat file)`, `{token}` or `%s`, which stand for a value that is elsewhere.
pub fn is_placeholder(value: &str) -> bool {
    let is_name = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_.".contains(&byte))
            && (vocabulary::is_variable(name) || vocabulary::meaning(name).is_some())
    };
    let first_word = value.split(' ').next().unwrap_or(value);
    let braced = first_word.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    value.starts_with("${")
        || value.starts_with("$(")
        || first_word.strip_prefix('$').is_some_and(is_name)
        || braced.is_some_and(|name| name.len() < 4 || is_name(name))
        || matches!(first_word.trim_end_matches("\\n"), "%s" | "%d" | "%r")
}

/// Such as `--lr` or `-v`.
pub fn is_flag(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    let is_plain = |name: &str| {
        name.len() == 1 || name.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte))
    };
    word.starts_with("--") || name.strip_prefix('-').is_some_and(is_plain)
}

fn is_path(value: &str) -> bool {
    // A key in Base64 can start with a slash.
    let is_base64 =
        looks_random(value) && value.contains(char::is_uppercase) && !value.contains(['.', '-', '_']);
    ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && !is_base64
        || [".json", ".pem", ".key", ".txt", ".yaml", ".yml", ".py", ".sh"]
            .iter()
            .any(|end| value.ends_with(end))
}

/// Such as `512`, `<pad>` or `[CLS]`.
fn is_of_language_model(value: &str) -> bool {
    let is_inside = |open, close| value.starts_with(open) && value.ends_with(close);
    value.len() <= 6 && value.parse::<i32>().is_ok()
        || value.contains('.') && value.parse::<f64>().is_ok()
        || (is_inside('<', '>') || is_inside('[', ']')) && !looks_random(value)
}

/// For the value of a name of this kind.
pub fn is_secret(kind: Kind, value: &str) -> bool {
    let value = value.trim_matches(['"', '\'', ' ']);
    let is_switch =
        ["", "0", "1", "true", "false", "none", "null"].iter().any(|word| value.eq_ignore_ascii_case(word));
    match kind {
        _ if is_switch || is_placeholder(value) => false,
        Kind::Password => true,
        _ if is_path(value) || !value.trim_start_matches("\\n").contains(char::is_alphanumeric) => false,
        Kind::Credential => true,
        Kind::Token => !is_of_language_model(value),
        Kind::Doubtful => looks_random(value.split(' ').next().unwrap_or(value)),
    }
}
