fn main() {
    // The one library is the driver too, which the agent asks the loader for by this name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
