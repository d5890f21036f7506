//! What a cubin's symbols say about replaying its kernels.

use std::ffi::CString;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::cubin::{self, Error};

#[derive(Debug, Default, PartialEq)]
pub struct Symbols {
    pub kernels: Vec<String>,
    /// Those in global memory, which a kernel can change without being handed a pointer.
    pub variables: Vec<CString>,
    pub constants: Vec<CString>,
    /// Its kernels may call `malloc` or `free`.
    pub uses_heap: bool,
    /// It is linked with NVSHMEM, so that any of its kernels may wait for a peer.
    pub communicates: bool,
}

impl Symbols {
    pub fn of(cubin: &[u8]) -> Result<Self, Error> {
        let sections = FileHeader64::<LE>::parse(cubin).or(Err(Error::NotCubin))?.sections(LE, cubin)?;
        let (symbols, mut found) = (sections.symbols(LE, cubin, elf::SHT_SYMTAB)?, Self::default());
        for (index, symbol) in symbols.enumerate() {
            let name = symbols.symbol_name(LE, symbol)?;
            found.uses_heap |= [&b"malloc"[..], b"free"].contains(&name);
            found.communicates |= name.starts_with(b"nvshmem");
            if cubin::is_kernel(symbol) {
                found.kernels.push(String::from_utf8_lossy(name).into_owned());
            }
            // The compiler's own are strings and tables, and one byte is an empty object of the C++ library.
            let is_own = name.starts_with(b"$") || name.starts_with(b"__unnamed") || name.starts_with(b".");
            let is_empty =
                symbol.st_size.get(LE) == 0 || symbol.st_size.get(LE) == 1 && name.starts_with(b"_ZN");
            let Some(section) = symbols.symbol_section(LE, symbol, index)?.filter(|_| !is_own && !is_empty)
            else {
                continue;
            };
            let header = sections.section(section)?;
            let list = match sections.section_name(LE, header)? {
                _ if header.sh_flags(LE).contains(elf::SHF_EXECINSTR) => continue,
                name if name.starts_with(b".nv.global") => &mut found.variables,
                b".nv.constant3" => &mut found.constants,
                _ => continue,
            };
            list.extend(CString::new(name).ok());
        }
        Ok(found)
    }
}
