//! Flags that take a secret although their names do not say so, such as those of `curl -u` and `sshpass -p`.

use super::syntax::{argument_end, literal_at, word_end};
use super::values::is_secret;
use super::vocabulary::Kind;
use super::{JUDGED_BYTES, Span, shapes};

#[derive(Clone, Copy)]
struct PasswordFlag {
    text: &'static str,
    /// Without a password attached to it, the program asks for one.
    is_attached: bool,
}

fn password_flag(before: &str, word: &str) -> Option<PasswordFlag> {
    let follows = |program| before.trim_end_matches([' ', '\0']).ends_with(program);
    let (text, is_attached) = match word {
        "sshpass" | "mongo" | "mongosh" | "mongodump" => ("-p", false),
        "login" if ["docker", "podman", "skopeo", "registry", "az", "oc"].into_iter().any(follows) => {
            ("-p", false)
        }
        "mysql" | "mysqldump" | "mysqladmin" | "mariadb" | "7z" => ("-p", true),
        "zip" | "unzip" | "ipmitool" => ("-P", false),
        "redis-cli" => ("-a", false),
        "enc" if follows("openssl") => ("-k", false),
        "tao" => ("-k", false),
        _ => return None,
    };
    Some(PasswordFlag { text, is_attached })
}

struct Value {
    /// Without its quotes.
    content: Span,
    end: usize,
    is_attached: bool,
}

fn value_of(text: &str, flag: Span) -> Value {
    let is_attached = !text[flag.end..].starts_with([' ', '\0', '=']);
    let start = flag.end + usize::from(!is_attached);
    let is_argument = text[..start].ends_with('\0') || text[..flag.start].ends_with('\0');
    let end = if is_argument { argument_end(text, start) } else { word_end(text, start) };
    let literal = literal_at(&text[..end], start).filter(|literal| literal.end == end);
    Value { content: literal.map_or(start..end, |literal| literal.content), end, is_attached }
}

/// What is known from the programs that a text has named so far.
#[derive(Default)]
pub struct Programs {
    password_flag: Option<PasswordFlag>,
    has_curl: bool,
}

impl Programs {
    /// Takes the next word. Gives the place at which to go on, if it has found a secret.
    pub fn word(&mut self, text: &str, span: Span, spans: &mut Vec<Span>) -> Option<usize> {
        let word = &text[span.clone()];
        if !word.starts_with('-') {
            self.has_curl |= word == "curl";
            self.password_flag = password_flag(&text[..span.start], word).or(self.password_flag);
            return None;
        }
        let is_long_flag = matches!(word, "-pass" | "-passwd" | "-password");
        if let Some(flag) = self.password_flag.take_if(|flag| word.starts_with(flag.text) && !is_long_flag) {
            let value = value_of(text, span.start..span.start + flag.text.len());
            let is_given = value.is_attached || !flag.is_attached;
            return (is_given && is_secret(Kind::Password, &text[value.content.clone()])).then(|| {
                spans.push(value.content);
                value.end
            });
        }
        let flag = span.start..span.start + self.login_flag(word)?.len();
        let judged = value_of(&text[..text.floor_char_boundary(flag.end + JUDGED_BYTES)], flag.clone());
        let (user, password) = text[judged.content].split_once(':')?;
        // Docker takes a user and a group so.
        (user != password && user.parse::<u32>().is_err() && !user.starts_with("$(")).then(|| {
            let value = value_of(text, flag);
            shapes::add_login(text, value.content, spans);
            value.end
        })
    }

    /// The start of the word, if that is a flag that takes `user:password`.
    fn login_flag<'a>(&self, word: &'a str) -> Option<&'a str> {
        match word {
            "-u" | "--user" | "--proxy-user" => Some(word),
            _ if !self.has_curl || word.starts_with("--") => None,
            _ if word.starts_with("-u") || word.starts_with("-U") => Some(&word[..2]),
            _ => word.ends_with('u').then_some(word),
        }
    }
}
