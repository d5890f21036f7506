//! What launchers tell a process about its place in a job.

/// Rank and size variables, innermost launcher first: `torchrun` may run under `mpirun`, and both under `srun`.
const RANK_VARIABLES: [(&str, &str); 7] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", "PMI_SIZE"),
];

/// Equal in all ranks of one launch, and together different in the next.
const JOB_VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "PMIX_NAMESPACE", "PALS_APID", "TORCHELASTIC_RUN_ID"];

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub rank: u32,
    pub rank_count: Option<u32>,
    /// Tells this launch from others, as far as the launcher allows.
    pub job: String,
}

/// `None` outside a launcher. `variable` looks up the environment.
pub fn placement(variable: impl Fn(&str) -> Option<String>) -> Option<Placement> {
    let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
    let mut found = RANK_VARIABLES.iter().filter_map(|&(name, size_name)| {
        let (rank, size) = (number(name)?, number(size_name));
        let is_rank = match name {
            // A common word.
            "RANK" => size.is_some(),
            // A batch script and the shell of `srun --pty` have it without being ranks.
            "SLURM_PROCID" => size.is_some() && variable("SLURM_PTY_PORT").is_none(),
            _ => true,
        };
        is_rank.then_some((name, rank, size))
    });
    let (source, rank, rank_count) = match (found.next()?, found.next()) {
        // Without torchrun, a smaller world was inherited from outside the launcher.
        (("RANK", _, size), Some(other)) if size < other.2 && variable("TORCHELASTIC_RUN_ID").is_none() => {
            other
        }
        (first, _) => first,
    };
    // Other launchers use a step for their daemons, and not on every host.
    let step = (source == "SLURM_PROCID").then_some("SLURM_STEP_ID");
    let job: Vec<String> = JOB_VARIABLES
        .into_iter()
        .chain(step)
        .filter_map(|name| Some(format!("{name}={}", variable(name)?)))
        .collect();
    Some(Placement { rank, rank_count, job: job.join(" ") })
}

/// False only where a launcher says that another rank comes first on this host.
pub fn may_be_first_on_host(variable: impl Fn(&str) -> Option<String>) -> bool {
    const LOCAL_RANKS: [&str; 6] = [
        "LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "PALS_LOCAL_RANKID",
        "SLURM_LOCALID",
    ];
    LOCAL_RANKS.into_iter().find_map(|name| variable(name)?.trim().parse::<u32>().ok()).unwrap_or(0) == 0
}

/// Whether a program only starts and connects ranks, by the name of its file.
pub fn is_launcher(program: &str) -> bool {
    const NAMES: &str = "mpirun mpiexec orterun orted prterun prted prte hydra_pmi_proxy hydra_bstrap_proxy \
                         mpirun_rsh mpispawn srun slurmstepd aprun jsrun ssh rsh";
    NAMES.split(' ').any(|name| program.split('.').next() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(variables: &[(&str, &str)]) -> Option<Placement> {
        placement(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    fn place(variables: &[(&str, &str)]) -> Option<(u32, Option<u32>)> {
        find(variables).map(|found| (found.rank, found.rank_count))
    }

    #[test]
    fn a_slurm_step_tells_launches_apart_only_when_it_is_the_launch() {
        let job = |rank_name, step| {
            find(&[(rank_name, "0"), ("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_STEP_ID", step)]).unwrap().job
        };
        assert_ne!(job("SLURM_PROCID", "1"), job("SLURM_PROCID", "2"));
        assert_eq!(job("OMPI_COMM_WORLD_RANK", "1"), job("OMPI_COMM_WORLD_RANK", "2"));
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let srun = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        assert_eq!(place(&srun), Some((1, Some(2))));
        assert_eq!(place(&[srun[0], srun[1], ("RANK", "11"), ("WORLD_SIZE", "16")]), Some((11, Some(16))));
        assert_eq!(place(&[("PMIX_RANK", "3")]), Some((3, None)));
    }

    #[test]
    fn a_batch_script_or_a_stray_variable_is_not_a_rank() {
        assert_eq!(place(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")]), None);
        assert_eq!(place(&[("RANK", "4")]), None);
        assert_eq!(
            place(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_PTY_PORT", "1")]),
            None
        );
        assert_eq!(
            place(&[("RANK", "0"), ("WORLD_SIZE", "1"), ("PMI_RANK", "3"), ("PMI_SIZE", "4")]),
            Some((3, Some(4)))
        );
        assert_eq!(place(&[("PMI_RANK", "first")]), None);
    }
}
