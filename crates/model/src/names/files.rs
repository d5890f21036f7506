//! Files as people name them.

/// The end of a path. Every Python package has an `__init__.py`, so that keeps its folder.
pub fn file_name(path: &str) -> &str {
    let folder = path.strip_suffix("/__init__.py").unwrap_or(path);
    &path[folder.rfind('/').map_or(0, |slash| slash + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_package_keeps_its_folder() {
        assert_eq!(file_name("/src/größe/jacobi.f90"), "jacobi.f90");
        assert_eq!(file_name("/lib/torch/nn/__init__.py"), "nn/__init__.py");
        assert_eq!(file_name("/lib/not__init__.py"), "not__init__.py");
        for whole in ["", "app.c", "__init__.py", "torch/__init__.py"] {
            assert_eq!(file_name(whole), whole);
        }
    }
}
