//! Orders and paths in a graph without cycles. Nodes are positions, and edges are pairs of them.

fn successors(node_count: usize, edges: &[(usize, usize)]) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); node_count];
    edges.iter().for_each(|&(from, to)| successors[from].push(to));
    successors.iter_mut().for_each(|later| later.sort_unstable());
    successors
}

/// Each node after those that it depends on, with the nodes of one branch together.
/// Only a damaged recording has cycles. Their nodes come last.
pub fn dependency_order(node_count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let (successors, mut waiting_for) = (successors(node_count, edges), vec![0; node_count]);
    edges.iter().for_each(|&(_, to)| waiting_for[to] += 1);
    let mut ready: Vec<usize> = (0..node_count).rev().filter(|&node| waiting_for[node] == 0).collect();
    let mut order = Vec::with_capacity(node_count);
    while let Some(node) = ready.pop() {
        order.push(node);
        for &next in successors[node].iter().rev() {
            waiting_for[next] -= 1;
            ready.extend((waiting_for[next] == 0).then_some(next));
        }
    }
    order.extend((0..node_count).filter(|&node| waiting_for[node] > 0));
    order
}

/// For each node, the heaviest path that ends with it: its weight, and the node before.
/// Of equally heavy paths it takes the one with most nodes.
pub fn heaviest_paths(weights: &[i64], edges: &[(usize, usize)]) -> Vec<((i64, usize), Option<usize>)> {
    let successors = successors(weights.len(), edges);
    let (mut best, mut is_done) = (vec![((0i64, 0), None); weights.len()], vec![false; weights.len()]);
    for node in dependency_order(weights.len(), edges) {
        let (weight, length) = best[node].0;
        let through = (weight.saturating_add(weights[node]), length + 1);
        (best[node].0, is_done[node]) = (through, true);
        for &next in successors[node].iter().filter(|&&next| !is_done[next]) {
            if through > best[next].0 {
                best[next] = (through, Some(node));
            }
        }
    }
    best
}

/// The heaviest path of all, from its first node to its last.
pub fn critical_path(weights: &[i64], edges: &[(usize, usize)]) -> Vec<usize> {
    let best = heaviest_paths(weights, edges);
    let last = (0..weights.len()).rev().max_by_key(|&node| best[node].0);
    let mut path: Vec<usize> = std::iter::successors(last, |&node| best[node].1).collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn heaviest_from(node: usize, weights: &[i64], edges: &[(usize, usize)]) -> i64 {
        let later =
            edges.iter().filter(|edge| edge.0 == node).map(|edge| heaviest_from(edge.1, weights, edges));
        weights[node] + later.max().unwrap_or(0)
    }

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(300))]

        #[test]
        fn no_path_is_heavier_than_the_critical_one(
            weights in prop::collection::vec(0i64..50, 9),
            pairs in prop::collection::vec((0usize..9, 0usize..9), 0..20),
        ) {
            // Edges lead to lower positions, so that the positions are no order to lean on.
            let edges: Vec<_> = pairs.iter().copied().filter(|(from, to)| from > to).collect();
            let path = critical_path(&weights, &edges);
            prop_assert!(path.windows(2).all(|step| edges.contains(&(step[0], step[1]))));
            let heaviest = (0..9).map(|node| heaviest_from(node, &weights, &edges)).max();
            prop_assert_eq!(Some(path.iter().map(|&node| weights[node]).sum()), heaviest);
            // With cycles it still ends.
            prop_assert!(critical_path(&weights, &pairs).len() <= 9);
        }
    }
}
