//! Checks that the man pages in `packaging/man` match the programs' help. To regenerate them, run
//! `RESIZELET_UPDATE=1 cargo test manual`.

use clap::Command;
use clap_mangen::Man;

/// Renders a program's man page, with a section for each subcommand.
fn page(mut command: Command) -> String {
    command = command.disable_help_subcommand(true).disable_version_flag(true).version(None::<&str>);
    let mut text = Vec::new();
    let man = Man::new(command.clone()).source("resizelet");
    for section in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_description_section,
        Man::render_options_section,
    ] {
        section(&man, &mut text).unwrap();
    }
    let mut text = String::from_utf8(text).unwrap();
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let man = Man::new(subcommand.clone().disable_help_flag(true));
        let mut subcommand_text = Vec::new();
        for section in
            [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section]
        {
            section(&man, &mut subcommand_text).unwrap();
        }
        let subcommand_text = String::from_utf8(subcommand_text)
            .unwrap()
            .replace(".SH SYNOPSIS\n", "")
            .replace(".SH DESCRIPTION", ".PP")
            .replace(".SH OPTIONS\n", "");
        text += &format!(
            ".SH \"{} {}\"\n{}",
            command.get_name(),
            subcommand.get_name(),
            subcommand_text.replace(".SH ", ".SS ")
        );
    }
    let preamble: Vec<&str> = text.lines().take(2).collect();
    let body = text.lines().filter(|line| !preamble.contains(line));
    let end = [".SH \"SEE ALSO\"", "The manual, in /usr/share/doc/resizelet.", ""];
    preamble.iter().copied().chain(body).chain(end).map(str::trim_end).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_man_pages_match_the_help() {
    for command in [
        crate::daemon::command(),
        crate::cli::command(),
        crate::scheduler::command(),
        crate::autoscaler::command(),
    ] {
        let (path, page) = (format!("packaging/man/{}.1", command.get_name()), page(command));
        if std::env::var_os("RESIZELET_UPDATE").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == page,
            "{path} is out of date; run: RESIZELET_UPDATE=1 cargo test manual"
        );
    }
}

#[test]
fn every_flag_and_argument_has_help() {
    let mut unchecked = vec![
        crate::daemon::command(),
        crate::cli::command(),
        crate::scheduler::command(),
        crate::autoscaler::command(),
    ];
    let mut lacking = Vec::new();
    while let Some(mut command) = unchecked.pop() {
        command.build();
        let shown = command.get_arguments().filter(|argument| !argument.is_hide_set());
        let without_help = shown.filter(|argument| argument.get_help().is_none());
        lacking.extend(without_help.map(|argument| format!("{} {}", command.get_name(), argument.get_id())));
        unchecked.extend(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned());
    }
    assert_eq!(lacking, [""; 0]);
}
