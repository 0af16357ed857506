//! Shell completion. clap's script completes commands and flags, and a few lines after it ask `resizectl` for the names
//! of pods.

use clap::{ArgMatches, FromArgMatches};
use clap_complete::Shell;

use super::render::output::{print, write_and_flush, write_failure};
use super::target::{Kind, without_kind};
use super::{Context, Exit, Failure, client};

/// It stands for the word that is being completed, and no user can type it.
const CURRENT_WORD: &str = "\0";
/// A key press must not wait long for a daemon that is away.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

const BASH: &str = r#"
_resizectl_with_pods() {
    mapfile -t COMPREPLY < <("$1" complete-pods -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null)
    ((${#COMPREPLY[@]})) || _resizectl "$@"
}
complete -F _resizectl_with_pods -o bashdefault -o default resizectl
"#;
const ZSH: &str = r#"
_resizectl_with_pods() {
    local -a pods=(${(f)"$(resizectl complete-pods -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#pods )); then compadd -a pods; else _resizectl "$@"; fi
}
compdef _resizectl_with_pods resizectl
"#;
const FISH: &str = r#"
complete -c resizectl -a '(resizectl complete-pods -- (commandline -opc)[2..] (commandline -ct | string collect -a) 2>/dev/null)'
"#;

pub fn print_script(shell: Shell, mut command: clap::Command) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "resizectl", &mut script);
    script.extend(match shell {
        Shell::Bash => BASH.bytes(),
        Shell::Zsh => ZSH.bytes(),
        Shell::Fish => FISH.bytes(),
        _ => "".bytes(),
    });
    write_and_flush(std::io::stdout(), &script).map(|()| Exit::SUCCESS).map_err(write_failure)
}

/// Prints the pods whose names could complete the last of `words`, which are a command line without the program.
pub async fn print_pods(command: clap::Command, words: &[String]) -> Result<Exit, Failure> {
    let Some((typed, context)) = context_if_pod_is_due(command, words) else { return Ok(Exit::SUCCESS) };
    let list = async {
        client::list_pods_and_waiting(&mut context.connect_both().await?, context.namespace(), false).await
    };
    let pods = tokio::time::timeout(TIMEOUT, list).await.map_err(Failure::other)??;
    let start = without_kind(typed, Kind::Pod);
    let kind = &typed[..typed.len() - start.len()];
    for metadata in pods.into_iter().filter_map(|pod| pod.metadata).filter(|own| own.name.starts_with(start))
    {
        print(format_args!("{kind}{}", metadata.name))?;
    }
    Ok(Exit::SUCCESS)
}

/// Returns the last word and the global flags, if that word stands where a pod's name does.
fn context_if_pod_is_due(command: clap::Command, words: &[String]) -> Option<(&str, Context)> {
    let (typed, before) = words.split_last().filter(|(typed, _)| !typed.starts_with('-'))?;
    // Bash makes three words of `--namespace=team`.
    let before = before.iter().map(String::as_str).filter(|word| *word != "=");
    let line = ["resizectl"].into_iter().chain(before).chain([CURRENT_WORD]);
    let top = command.ignore_errors(true).try_get_matches_from(line).ok()?;
    let (verb, matches) =
        top.subcommand().map(|(verb, matches)| matches.subcommand().unwrap_or((verb, matches)))?;
    let ends_here = |id: &str| words_of(matches, id).last() == Some(&CURRENT_WORD);
    let has_kind = |word: &str| Kind::Pod.is_spelt(word.split('/').next().unwrap_or_default());
    let is_due = match words_of(matches, "target")[..] {
        // These commands make a new name.
        _ if ["run", "adopt", "create"].contains(&verb) => false,
        [CURRENT_WORD] => typed.contains('/') && has_kind(typed),
        [first, .., CURRENT_WORD] => has_kind(first) || Kind::Event.is_spelt(first),
        _ => ["name", "names", "lender", "pod"].into_iter().any(ends_here),
    };
    Some((typed.as_str(), Context::from_arg_matches(&top).ok().filter(|_| is_due)?))
}

fn words_of<'a>(matches: &'a ArgMatches, id: &str) -> Vec<&'a str> {
    matches.try_get_many::<String>(id).into_iter().flatten().flatten().map(String::as_str).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_due_only_where_its_name_goes() {
        let namespace = |line: &str| {
            let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
            context_if_pod_is_due(crate::cli::command(), &words)
                .map(|(_, context)| context.namespace().to_owned())
        };
        for line in [
            "logs ",
            "resize --cpu 1 a w",
            "exec w",
            "get pods ",
            "describe pod/w",
            "set resources pod ",
            "resize a --from ",
            "top pods ",
            "events --for pod/",
        ] {
            assert_eq!(namespace(line).as_deref(), Some("default"), "{line}");
        }
        assert_eq!(namespace("-n team logs ").as_deref(), Some("team"));
        assert_eq!(namespace("delete pod --namespace = team ").as_deref(), Some("team"));
        for line in [
            "",
            "lo",
            "get ",
            "get quota ",
            "resize a --cpu ",
            "logs -",
            "logs a -c ",
            "run ",
            "exec a -- ",
            "apply -f ",
        ] {
            assert_eq!(namespace(line), None, "{line}");
        }
    }
}
