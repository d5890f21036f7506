//! Secrets that are known by their own form, wherever they stand: tokens, private keys, and passwords in URLs.

use super::Span;
use super::values::{is_placeholder, looks_random};

const LEAST_TOKEN_BYTES: usize = 8;

/// Whether what follows the prefix makes it a token.
type Check = fn(&str) -> bool;

const ANY: Check = |_| true;
/// For prefixes that ordinary names have too, as `hf_hub_download` does.
const RANDOM: Check = |body| looks_random(body.split('_').next().unwrap_or(body));
const AWS: Check =
    |body| body.bytes().take_while(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()).count() >= 12;

/// The prefix of the token that a text starts with, if any.
fn token_prefix(text: &[u8]) -> Option<(usize, Check)> {
    let (prefixes, check): (&[&str], _) = match text {
        [b'h', b'f', b'_', ..] => (&["hf_"], RANDOM),
        [b'a', b'p', ..] => (&["api_org_"], RANDOM),
        [b's', b'k', b'-', b'a', b'n', b't', b'-', ..]
        | [b's', b'k', b'-', b'p', b'r', b'o', b'j', b'-', ..] => (&["sk-"], ANY),
        [b's', b'k', b'-', ..] => (&["sk-"], looks_random),
        [b's' | b'r', b'k', b'_', ..] => (&["sk_live_", "sk_test_", "rk_live_"], ANY),
        [b'g', b'h', ..] => (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], ANY),
        [b'g', b'i' | b'l', ..] => (&["github_pat_", "glpat-", "gldt-", "glrt-"], ANY),
        [b'g', b's', ..] | [b'r', b'8', ..] | [b'n', b'p', ..] => (&["gsk_", "r8_", "npm_"], RANDOM),
        [b'x', b'o', b'x', _, b'-', ..] => return Some(("xox?-".len(), ANY)),
        [b'x', b'a', ..] => (&["xapp-", "xai-"], looks_random),
        [b'A', b'K' | b'S', ..] => (&["AKIA", "ASIA"], AWS),
        [b'A', b'I', ..] | [b'G', b'O', ..] | [b'y', b'a', ..] => (&["AIza", "GOCSPX-", "ya29."], ANY),
        [b'n', b'v', ..] | [b'p', b'y', ..] => (&["nvapi-", "pypi-AgE"], ANY),
        [b'd', b'c', ..] | [b'w', b'a', ..] | [b'l', b's', ..] => {
            (&["dckr_pat_", "wandb_v1_", "lsv2_"], looks_random)
        }
        [b'd', b'a', ..] => (&["dapi"], |body| body.bytes().take_while(u8::is_ascii_hexdigit).count() >= 32),
        // JSON in Base64 starts so, and is a JSON Web Token if more parts follow.
        [b'e', b'y', ..] => (&["eyJ"], |body| body.contains(".eyJ") || body.matches('.').count() >= 2),
        [b'h', b'o', ..] | [b'd', b'i', ..] => {
            (&["hooks.slack.com/services/", "discord.com/api/webhooks/"], ANY)
        }
        _ => return None,
    };
    prefixes.iter().find(|prefix| text.starts_with(prefix.as_bytes())).map(|prefix| (prefix.len(), check))
}

/// Also after `\n` and `%20`.
fn starts_word(before: &[u8]) -> bool {
    matches!(before, [] | [.., b'\\', _] | [.., b'%', _, _])
        || !before[before.len() - 1].is_ascii_alphanumeric()
}

fn add_tokens(text: &str, spans: &mut Vec<Span>) {
    /// Bounds the work for a long name that has a prefix again and again.
    const CHECKED_BYTES: usize = 512;
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() {
        if let Some((prefix_bytes, check)) = token_prefix(&bytes[at..]).filter(|_| starts_word(&bytes[..at]))
        {
            let start = at + prefix_bytes;
            let separators: &[u8] = match &bytes[at..start] {
                b"eyJ" | b"ya29." | b"glpat-" => b"-_.",
                [.., b'/'] => b"-_/",
                _ => b"-_",
            };
            let body = || {
                bytes[start..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || separators.contains(byte))
            };
            let checked = &text[start..start + body().take(CHECKED_BYTES).count()];
            if checked.len() >= LEAST_TOKEN_BYTES && check(checked) {
                at = start + body().count();
                spans.push(start..at);
                continue;
            }
        }
        at += 1;
    }
}

fn add_private_keys(text: &str, spans: &mut Vec<Span>) {
    const LABEL: &str = "PRIVATE KEY-----";
    // `contains` needs no preparation, and is much faster on a short text.
    for (at, _) in text.contains(LABEL).then(|| text.match_indices(LABEL)).into_iter().flatten() {
        let start = at + LABEL.len();
        if text[..at].rsplit('-').next().is_some_and(|words| words.starts_with("BEGIN")) {
            let key = text[start..].split("-----").next().unwrap_or_default();
            spans.push(start..start + key.find(['\0', '"', '\'']).unwrap_or(key.len()));
        }
    }
}

/// In `user:password`. A token may stand in the place of the user.
pub fn add_login(text: &str, login: Span, spans: &mut Vec<Span>) {
    let (user, password) = text[login.clone()].split_once(':').unwrap_or((&text[login.clone()], ""));
    if user.len() >= 16 && looks_random(user) {
        spans.push(login.start..login.start + user.len());
    }
    if !is_placeholder(password) {
        spans.push(login.end - password.len()..login.end);
    }
}

/// Where `user:password` starts in the word before an `@`.
fn login_start(word: &str, host: &str) -> Option<usize> {
    let scheme_end = word.rfind("://").map(|at| at + "://".len());
    let start = scheme_end.unwrap_or_else(|| word.rfind(['=', '"', '\'', ',']).map_or(0, |at| at + 1));
    let (user, password) = word[start..].split_once(':').unwrap_or((&word[start..], ""));
    let is_port = password.trim_start_matches(|digit: char| digit.is_ascii_digit()).starts_with(['/', ','])
        && password.starts_with(char::is_numeric);
    // Without a scheme it must be told from `recall:top@10` and `x[:a@b]`.
    let is_plainly_login = !password.is_empty()
        && host.contains(['.', ':', '('])
        && !(host.starts_with(char::is_numeric) && host.matches('.').count() < 3)
        && user.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !matches!(user, "" | "mailto");
    let is_login = !user.contains(['/', '?', '"'])
        && !password.contains('"')
        && !is_port
        && !host.starts_with("sha256:");
    (is_login && (scheme_end.is_some() || is_plainly_login)).then_some(start)
}

fn add_url_logins(text: &str, spans: &mut Vec<Span>) {
    const ENDS_WORD: [char; 4] = [' ', '\t', '\n', '\0'];
    let mut done = 0;
    while let Some(at) = text[done..].find('@').map(|length| done + length) {
        let word_start = text[done..at].rfind(ENDS_WORD).map_or(done, |space| done + space + 1);
        let rest = text[at..]
            .split(|letter| ENDS_WORD.contains(&letter) || "/\"',".contains(letter))
            .next()
            .unwrap_or("@");
        // The password may hold an `@` too.
        let end = at + rest.rfind('@').unwrap_or(0);
        if let Some(start) = login_start(&text[word_start..end], &text[end + 1..at + rest.len()]) {
            add_login(text, word_start + start..end, spans);
        }
        done = end + 1;
    }
}

pub fn add_secrets(text: &str, spans: &mut Vec<Span>) {
    add_tokens(text, spans);
    add_private_keys(text, spans);
    add_url_logins(text, spans);
}
