fn main() {
    // CUPTI, the exit handlers and our own thread point into this library until the process ends.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // It rewrites its own slots as it is loaded, which lazy binding would undo.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,now");
    // Preloading the system's libgcc_s would keep out a newer one that the program brings.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
