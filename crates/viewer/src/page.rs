//! The files of the page, and all of them as one file that needs no server.

use std::fmt::Write as _;
use std::io::{self, Write};

use regex::{Captures, Regex};

macro_rules! modules {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../page/", $name)))),+] };
}

const HTML: &str = include_str!("../page/index.html");
const STYLE: &str = include_str!("../page/style.css");
/// Each comes after those that it imports.
const MODULES: &[(&str, &str)] = modules![
    "dom.js",
    "format.js",
    "address.js",
    "marks.js",
    "embedded.js",
    "source.js",
    "table.js",
    "cards.js",
    "charts.js",
    "overview.js",
    "profiles.js",
    "kernels.js",
    "graphs.js",
    "flame.js",
    "host.js",
    "compare.js",
    "tracks.js",
    "paint.js",
    "details.js",
    "scene.js",
    "gestures.js",
    "timeline.js",
    "main.js",
];
const STYLE_TAG: &str = r#"<link rel="stylesheet" href="style.css" />"#;
const SCRIPT_TAG: &str = r#"<script type="module" src="main.js"></script>"#;

/// Its content type and its text. Nothing comes from the disk.
pub fn file(route: &str) -> Option<(&'static str, &'static str)> {
    match route {
        "" => Some(("text/html; charset=utf-8", HTML)),
        "style.css" => Some(("text/css; charset=utf-8", STYLE)),
        _ => MODULES.iter().find(|module| module.0 == route).map(|module| ("text/javascript", module.1)),
    }
}

/// A page from a file cannot import, so each module becomes a function that returns its exports.
fn one_script() -> String {
    let imports = Regex::new(r#"(?m)^import (\{[^}]*\}) from "\./(\w+)\.js";"#).expect("it is valid");
    let exports =
        Regex::new(r"(?m)^export ((?:async )?(?:function|const|class) (\w+))").expect("it is valid");
    let mut script = String::new();
    for (file, source) in MODULES {
        let mut names = Vec::new();
        let source = imports.replace_all(source, "const $1 = ${2}Module;");
        let source = exports.replace_all(&source, |found: &Captures| {
            names.push(found[2].to_owned());
            found[1].to_owned()
        });
        let (module, names) = (file.trim_end_matches(".js"), names.join(", "));
        let _ = writeln!(script, "const {module}Module = (() => {{\n{source}\nreturn {{ {names} }};\n}})();");
    }
    script
}

/// `documents` are JSON, each with its route.
pub fn write_alone(documents: &[(String, String)], out: &mut dyn Write) -> io::Result<()> {
    let nonce = crate::guard::secret()?;
    let style = format!(
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; script-src 'nonce-{nonce}'; \
         style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'\" />\n\
         <style nonce=\"{nonce}\">\n{STYLE}</style>"
    );
    let (head, tail) = HTML.split_once(SCRIPT_TAG).expect("the page has its script");
    out.write_all(head.replace(STYLE_TAG, &style).as_bytes())?;
    for (route, json) in documents {
        // In JSON a `<` can only be in a string. Without any, no name can end the element.
        let json = json.replace('<', "\\u003c");
        writeln!(out, "<script type=\"application/json\" id=\"data/{route}\">{json}</script>")?;
    }
    write!(out, "<script type=\"module\" nonce=\"{nonce}\">\n{}</script>{tail}", one_script())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_is_joined_after_its_imports() {
        let script = one_script();
        assert!(!Regex::new(r"(?mi)^(import|export) |</script|<!--").unwrap().is_match(&script));
        for used in Regex::new(r"= (\w+Module);").unwrap().captures_iter(&script) {
            let defined = script.find(&format!("const {} = ", &used[1]));
            assert!(defined.is_some_and(|at| at < used.get(0).unwrap().start()), "{}", &used[1]);
        }
    }
}
