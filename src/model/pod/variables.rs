//! Expands `$(NAME)` in a container's environment and command line, as Kubernetes does.

use crate::model::{ContainerSpec, Invalid, reject};

/// Each variable can double the length of the next, so the total has a limit.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

impl ContainerSpec {
    /// A variable sees those before it, and the command and its arguments see all.
    pub fn with_expanded_variables(&self) -> Result<Self, Invalid> {
        let mut bytes_left = MAX_EXPANDED_BYTES;
        let mut env = Vec::new();
        for (name, value) in &self.env {
            let value = expand(value, &env, &mut bytes_left)?;
            env.push((name.clone(), value));
        }
        let mut expand_all = |words: &[String]| {
            words.iter().map(|word| expand(word, &env, &mut bytes_left)).collect::<Result<_, _>>()
        };
        let (command, args) = (expand_all(&self.command)?, expand_all(&self.args)?);
        Ok(Self { command, args, env, ..self.clone() })
    }
}

/// `$$` stands for `$`. A reference to a variable that is not set stays as it is.
fn expand(mut text: &str, env: &[(String, String)], bytes_left: &mut usize) -> Result<String, Invalid> {
    let mut expanded = String::new();
    while !text.is_empty() {
        let reference = text.strip_prefix("$(").and_then(|rest| rest.split_once(')'));
        let (part, rest) = if let Some(rest) = text.strip_prefix("$$") {
            ("$", rest)
        } else if let Some((name, rest)) = reference {
            let value = env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str());
            (value.unwrap_or(&text[..text.len() - rest.len()]), rest)
        } else {
            let next = text.char_indices().skip(1).find(|&(_, c)| c == '$');
            text.split_at(next.map_or(text.len(), |(at, _)| at))
        };
        match bytes_left.checked_sub(part.len()) {
            Some(left) => *bytes_left = left,
            None => reject!("its variables expand to more than {MAX_EXPANDED_BYTES} bytes"),
        }
        expanded += part;
        text = rest;
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(env: &[(&str, &str)], arg: &str) -> ContainerSpec {
        let env = env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        ContainerSpec { env, args: vec![arg.to_owned()], ..ContainerSpec::default() }
    }

    #[test]
    fn references_are_expanded_and_all_else_stays() {
        for (given, expected) in [
            ("é$(A)-$(B)", "éa-a/$(C)"),
            ("$$(A) $$$(A) $$", "$(A) $a $"),
            ("$(date) $A ${A} $(A $", "$(date) $A ${A} $(A $"),
            ("$((1 + $(A)))", "$((1 + $(A)))"),
        ] {
            let own = container(&[("A", "a"), ("B", "$(A)/$(C)"), ("C", "c")], given);
            assert_eq!(own.with_expanded_variables().unwrap().args, [expected]);
        }
    }

    #[test]
    fn variables_that_double_each_other_are_refused() {
        let mut env = vec![("A", "x")];
        env.extend([("A", "$(A)$(A)"); 60]);
        assert!(container(&env, "").with_expanded_variables().unwrap_err().0.contains("expand to more than"));
    }
}
