//! What the name of a flag, variable or field says about its value.

/// From the least to the most certain.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Kind {
    /// Such as `key`. The value is a secret only if it looks random.
    Doubtful,
    /// Such as `token`. It can also be a count, or a word of a language model.
    Token,
    /// Such as `api_key`. It can also be the file that holds the secret.
    Credential,
    Password,
}

#[derive(Clone, Copy)]
pub struct Meaning {
    pub kind: Kind,
    /// It starts with a verb, as `--use-auth-token` and `get_password` do, so it is not given the secret.
    pub is_action: bool,
    /// It has no other word, so it may be plain English.
    pub is_one_word: bool,
}

const MAX_NAME_BYTES: usize = 64;
const MAX_WORDS: usize = 16;

macro_rules! word_lists {
    ($($(#[$doc:meta])* $name:ident: $($word:literal)+;)+) => {$(
        $(#[$doc])*
        fn $name(word: &str) -> bool {
            matches!(word, $($word)|+)
        }
    )+};
}

word_lists! {
    /// Makes a credential of a key or a token.
    is_about_access: "access" "account" "admin" "anthropic" "api" "app" "auth" "aws" "azure" "bearer" "bot" "client"
        "cohere" "comet" "consumer" "database" "db" "deploy" "encryption" "gemini" "gh" "github" "gitlab" "groq" "hf"
        "hmac" "hub" "huggingface" "kaggle" "licence" "license" "login" "master" "neptune" "ngc" "oauth" "openai"
        "private" "proxy" "redis" "refresh" "sas" "secret" "security" "signing" "slack" "smtp" "ssh" "subscription"
        "vault" "wandb";
    /// Makes a token that of a language model.
    is_about_text: "assistant" "audio" "begin" "blank" "bos" "class" "cls" "continuation" "cur" "current" "decoder"
        "delimiter" "draft" "end" "eod" "eol" "eos" "eot" "fim" "first" "global" "image" "img" "initializer" "input" "instance"
        "label" "lang" "last" "mask" "max" "middle" "min" "modifier" "n" "newline" "next" "num" "output" "pad" "padding" "per"
        "placeholder" "prefix" "prev" "prompt" "sentinel" "sep" "separator" "sos" "space" "special" "src" "start" "stop"
        "suffix" "target" "text" "tgt" "think" "tik" "tile" "to" "unk" "unknown" "video" "vision" "word";
    /// Makes a key that of a table.
    is_about_data: "cache" "config" "data" "dict" "foreign" "group" "hash" "idempotency" "index" "model" "object"
        "partition" "primary" "prng" "public" "rng" "run" "shard" "sort";
    /// After the name of a secret, it says which one or in what form.
    is_variant: "b" "backup" "base" "dev" "hash" "header" "new" "old" "prod" "production" "read" "ro" "rw" "staging"
        "str" "string" "test" "val" "value" "write";
    is_verb: "allow" "ask" "disable" "enable" "fetch" "find" "get" "has" "is" "load" "no" "prompt" "read" "require"
        "skip" "use" "with" "without";
}

/// The words of `HF_TOKEN2`, `wandb.apiKey` or `--api-key` in lower case, and how many there are.
fn split<'a>(name: &str, lower: &'a mut [u8; MAX_NAME_BYTES]) -> ([&'a str; MAX_WORDS], usize) {
    let name = &name.as_bytes()[name.len().saturating_sub(MAX_NAME_BYTES)..];
    let lower = &mut lower[..name.len()];
    lower.copy_from_slice(name);
    lower.make_ascii_lowercase();
    let lower = str::from_utf8(lower).unwrap_or_default();
    let (mut words, mut count, mut start) = ([""; MAX_WORDS], 0, 0);
    for end in 0..=lower.len() {
        let is_letter = name.get(end).is_some_and(u8::is_ascii_alphabetic);
        let is_new_word =
            end > start && is_letter && name[end].is_ascii_uppercase() && name[end - 1].is_ascii_lowercase();
        if !is_letter || is_new_word {
            if end > start {
                words[count] = &lower[start..end];
                count = (count + 1).min(MAX_WORDS - 1);
            }
            start = end + usize::from(!is_letter);
        }
    }
    (words, count)
}

/// Of a name that ends in this word. Some names run their words together, as `PGPASSWORD` does.
fn kind_of(word: &str, before: &[&str]) -> Option<Kind> {
    let stem = word.strip_suffix('s').filter(|stem| !stem.ends_with('s')).unwrap_or(word);
    let ends = |ending| {
        stem.strip_suffix(ending)
            .map(|joined| before.last().filter(|_| joined.is_empty()).map_or(joined, |word| word))
    };
    let has_access_word = || before.iter().any(|word| is_about_access(word));
    if let Some(qualifier) = ends("token") {
        return match stem == word {
            true if is_about_access(qualifier) => Some(Kind::Credential),
            true if !is_about_text(qualifier) => Some(Kind::Token),
            _ => is_about_access(qualifier).then_some(Kind::Token),
        };
    }
    if let Some(qualifier) = ends("key") {
        return match is_about_access(qualifier) {
            true => Some(Kind::Credential),
            false => (stem.len() == "key".len() && !is_about_data(qualifier)).then_some(Kind::Doubtful),
        };
    }
    match stem {
        "sshpass" | "pgpass" | "dbpass" | "passin" | "passout" | "storepass" | "keypass" => {
            Some(Kind::Password)
        }
        "pass" | "pw" | "pwd" if has_access_word() => Some(Kind::Password),
        "pass" | "pw" if before.is_empty() => Some(Kind::Token),
        "pat" if has_access_word() => Some(Kind::Credential),
        "credential" | "cred" | "authorization" | "cookie" | "jwt" | "pwd" => Some(Kind::Credential),
        "auth" => Some(Kind::Token),
        "pass" | "pw" | "pat" | "sig" | "signature" | "login" | "bearer" => Some(Kind::Doubtful),
        _ if ["password", "passwd", "passphrase"].into_iter().any(|ending| stem.ends_with(ending)) => {
            Some(Kind::Password)
        }
        _ => stem.ends_with("secret").then_some(Kind::Credential),
    }
}

/// Rules most names out quickly. Every word that [`kind_of`] knows has one of these fragments.
fn has_fragment(name: &str) -> bool {
    let mut last = [0; 3];
    name.bytes().any(|byte| {
        last = [last[1], last[2], byte.to_ascii_lowercase()];
        matches!(
            &last,
            b"tok"
                | b"key"
                | b"pas"
                | b"pat"
                | b"cre"
                | b"aut"
                | b"coo"
                | b"jwt"
                | b"sig"
                | b"gin"
                | b"bea"
                | [_, b'p', b'w']
        )
    })
}

/// `None` for a name that has nothing to do with secrets.
pub fn meaning(name: &str) -> Option<Meaning> {
    if !has_fragment(name) {
        return None;
    }
    let mut lower = [0; MAX_NAME_BYTES];
    let (words, count) = split(name, &mut lower);
    let words = &words[..count];
    let last = words.iter().rposition(|word| !is_variant(word))?;
    let kind_at = |index: usize| kind_of(words[index], &words[..index]);
    let kind = match kind_at(last) {
        // `DB2_PASS` is a password, and `forward_pass` is none.
        Some(Kind::Doubtful) if name.ends_with("_PASS") || name.ends_with("_PW") => Kind::Token,
        Some(kind) => kind,
        // Such as `--password-file` or `API_KEY_ALICE`.
        None => (0..last).any(|index| kind_at(index) >= Some(Kind::Credential)).then_some(Kind::Doubtful)?,
    };
    let own_name = name.rsplit('.').next().unwrap_or(name);
    let is_action = is_verb(split(own_name, &mut [0; MAX_NAME_BYTES]).0[0]);
    Some(Meaning { kind, is_action, is_one_word: count == 1 })
}

/// Such as `HF_HOME`.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|letter: char| letter.is_ascii_uppercase())
        && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}
