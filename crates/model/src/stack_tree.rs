//! The stacks of many ranks as one tree, which branches where they differ.

use std::collections::BTreeMap;

use crate::ranks::RankSet;

/// What a branch shows when its ranks are in the last shared frame, and others are deeper.
const NO_DEEPER: &str = "(in the frame above)";

/// Ranks with the same stack, outermost frame first.
pub type Stack<'a> = (&'a RankSet, &'a [String]);

/// The lines of the tree. The branch with the fewest ranks comes first, as it is the likeliest culprit.
pub fn draw(stacks: &[Stack<'_>]) -> Vec<String> {
    let mut lines = Vec::new();
    // A work list, because a job can branch more often than the call stack is deep.
    let mut branches =
        vec![Branch { stacks: stacks.to_vec(), depth: 0, head: String::new(), indent: String::new() }];
    while let Some(branch) = branches.pop().filter(|branch| !branch.stacks.is_empty()) {
        lines.push(format!("{}{}", branch.head, ranks_of(&branch.stacks).labelled()));
        let first = &branch.stacks[0].1[branch.depth..];
        let shared_with = |stack: &Stack<'_>| {
            first.iter().zip(&stack.1[branch.depth..]).take_while(|(ours, theirs)| ours == theirs).count()
        };
        let shared = branch.stacks.iter().map(shared_with).min().unwrap_or(0);
        lines.extend(first[..shared].iter().map(|frame| format!("{}{frame}", branch.indent)));

        let depth = branch.depth + shared;
        let mut by_frame: BTreeMap<Option<&String>, Vec<Stack<'_>>> = BTreeMap::new();
        for stack in branch.stacks {
            by_frame.entry(stack.1.get(depth)).or_default().push(stack);
        }
        if by_frame.len() == 1 {
            if shared == 0 {
                lines.push(format!("{}{}", branch.indent, if depth == 0 { "(no stack)" } else { NO_DEEPER }));
            }
            continue;
        }
        let mut forks: Vec<_> = by_frame.into_values().collect();
        forks.sort_by_cached_key(|stacks| ranks_of(stacks).odd_first());
        branches.extend(forks.into_iter().rev().enumerate().map(|(from_last, stacks)| {
            let (head, indent) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            Branch {
                stacks,
                depth,
                head: branch.indent.clone() + head,
                indent: branch.indent.clone() + indent,
            }
        }));
    }
    lines
}

struct Branch<'a> {
    stacks: Vec<Stack<'a>>,
    /// How many frames are already drawn.
    depth: usize,
    head: String,
    indent: String,
}

fn ranks_of(stacks: &[Stack<'_>]) -> RankSet {
    stacks.iter().flat_map(|stack| stack.0.iter()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(stacks: &[(&str, &str)]) -> String {
        let owned: Vec<(RankSet, Vec<String>)> = stacks
            .iter()
            .map(|(ranks, frames)| {
                (ranks.parse().unwrap(), frames.split_whitespace().map(str::to_owned).collect())
            })
            .collect();
        draw(&owned.iter().map(|(ranks, frames)| (ranks, &frames[..])).collect::<Vec<_>>()).join("\n")
    }

    #[test]
    fn the_odd_rank_comes_first_below_the_shared_frames() {
        assert_eq!(
            drawn(&[("0,3-7", "main step barrier poll"), ("1", "main recv"), ("2", "main step")]),
            "ranks 0-7\nmain\n├─ rank 1\n│  recv\n└─ ranks 0,2-7\n   step\n   ├─ rank 2\n   │  (in the frame above)\n   \
             └─ ranks 0,3-7\n      barrier\n      poll"
        );
    }

    #[test]
    fn equal_stacks_do_not_branch_and_an_empty_one_says_so() {
        assert_eq!(drawn(&[("0", "main f"), ("1", "main f")]), "ranks 0-1\nmain\nf");
        assert_eq!(drawn(&[("0", "")]), "rank 0\n(no stack)");
        assert_eq!(drawn(&[]), "");
    }
}
