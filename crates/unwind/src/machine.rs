//! What differs between processors.

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use gimli::Register;

    pub const STACK_POINTER: Register = gimli::X86_64::RSP;
    pub const FRAME_POINTER: Register = gimli::X86_64::RBP;
    pub const RETURN_ADDRESS: Register = gimli::X86_64::RA;
    pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
    /// What a call instruction puts on the stack.
    pub const CALL_BYTES: i32 = 8;
    pub const ADDRESS_MASK: u64 = u64::MAX;
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use gimli::Register;

    pub const STACK_POINTER: Register = gimli::AArch64::SP;
    pub const FRAME_POINTER: Register = gimli::AArch64::X29;
    pub const RETURN_ADDRESS: Register = gimli::AArch64::X30;
    pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
    pub const CALL_BYTES: i32 = 0;
    /// Above it, a return address may be signed.
    pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
}
