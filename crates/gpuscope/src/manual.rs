//! The man page and the shell completions, both made from the help text.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::arguments::Arguments;

fn print(text: &[u8]) -> anyhow::Result<ExitCode> {
    io::stdout().write_all(text)?;
    Ok(ExitCode::SUCCESS)
}

pub fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // Into memory, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gpuscope", &mut script);
    print(&script)
}

fn write_commands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (man, mut section) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut section)?;
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
        for line in String::from_utf8_lossy(&section).lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
        write_examples(command, page)?;
        write_commands(command, page)?;
    }
    Ok(())
}

/// Line for line, which the generator's own section would fill into a paragraph.
fn write_examples(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    writeln!(page, ".PP\n.nf")?;
    for line in command.get_after_help().map(ToString::to_string).unwrap_or_default().lines() {
        writeln!(page, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq"))?;
    }
    writeln!(page, ".fi")
}

/// One page, with a section for each command.
pub fn man_page() -> anyhow::Result<ExitCode> {
    let (mut root, mut page) = (Arguments::command().disable_help_subcommand(true), Vec::new());
    root.build();
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    write_examples(&root, &mut page)?;
    write_commands(&root, &mut page)?;
    print(&page)
}
