//! The host's functions get the names that they have in the source.

use gpuscope_model::names::{host_function, mpi_function};
use gpuscope_test_support::seeded;
use proptest::prelude::*;

#[test]
fn each_compilers_symbols() {
    for (symbol, expected) in [
        ("main", "main"),
        ("_ZN6solver4leafEi.cold", "solver::leaf(int)"),
        ("_ZN6solver5countE", "solver::count"),
        ("step.constprop.0.isra.0", "step"),
        ("__grid_MOD_relax", "grid::relax"),
        ("grid_mp_relax_", "grid::relax"),
        ("_QMgridPrelax", "grid::relax"),
        ("dgemm_", "dgemm"),
        ("MAIN__._omp_fn.1", "MAIN (OpenMP region 1)"),
        ("relax.0._omp_fn.0", "relax (OpenMP region 0)"),
        ("_Z4stepv.omp_outlined.2", "step() (OpenMP region 2)"),
        ("_ZN5alloc3str17join_generic_copy17hba5d36c25b6af178E", "alloc::str::join_generic_copy"),
        ("_RNvNtCs1234_4grid4mesh5relax", "grid::mesh::relax"),
        ("runtime.mallocgc", "runtime.mallocgc"),
    ] {
        assert_eq!(host_function(symbol).as_deref(), Some(expected));
    }
    assert_eq!(host_function(".omp_outlined..3"), None);
}

#[test]
fn each_binding_of_an_mpi_function() {
    for symbol in [
        "PMPI_Type_size",
        "mpi_type_size_",
        "MPI_TYPE_SIZE",
        "ompi_type_size_f",
        "mpi_type_size_f08_",
        "MPI_Type_size_c",
    ] {
        assert_eq!(mpi_function(symbol).as_deref(), Some("MPI_Type_size"), "{symbol}");
    }
    assert_eq!(["ompi_request_wait", "mpi_", "main"].map(mpi_function), [None, None, None]);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_symbol_is_read_without_a_panic(symbol in "(_ZN|_R|_Q|__|mpi_|)([a-zMPé0-9._]|_MOD_|_mp_|._omp_fn.){0,12}") {
        prop_assert!(host_function(&symbol).is_some() || symbol.starts_with('.'));
        prop_assert!(mpi_function(&symbol).is_none_or(|name| name.starts_with("MPI_")));
    }
}
