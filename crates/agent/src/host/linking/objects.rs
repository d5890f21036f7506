//! The program and its libraries as the loader has them, and their imports.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use gpuscope_spool::raw::page_bytes;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use super::machine::IMPORT_RELOCATIONS;

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_RELACOUNT: i64 = 0x6fff_fff9;

unsafe extern "C" {
    /// The linker sets them around this library's code.
    static __ehdr_start: u8;
    static _etext: u8;
}

#[inline]
pub fn is_own(address: usize) -> bool {
    (&raw const __ehdr_start as usize..&raw const _etext as usize).contains(&address)
}

#[derive(Clone)]
pub struct Object {
    /// Empty for the program.
    pub path: CString,
    bias: usize,
    segments: Vec<Elf64_Phdr>,
}

/// Stops when `visit` gives false. No library can be unloaded meanwhile.
fn for_each_info(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description, and our own pointer.
        unsafe { (!(*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info)).into() }
    }
    // SAFETY: the pointer is to a live local of the type that `each` expects.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// `visit` must not call the loader.
pub fn for_each_object(mut visit: impl FnMut(&Object)) {
    for_each_info(&mut |info| {
        // SAFETY: the loader's description has a name and so many headers.
        let (path, segments) = unsafe {
            (
                CStr::from_ptr(info.dlpi_name),
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        visit(&Object { path: path.to_owned(), bias: info.dlpi_addr as usize, segments: segments.to_vec() });
        true
    });
}

/// How many have ever been loaded.
pub fn load_count() -> u64 {
    let mut count = 0;
    for_each_info(&mut |info| {
        count = info.dlpi_adds;
        false
    });
    count
}

impl Object {
    pub fn containing(address: usize) -> Option<Self> {
        let mut found = None;
        for_each_object(|object| {
            found = found.take().or_else(|| object.contains(address).then(|| object.clone()))
        });
        found
    }

    fn ranges(&self, kind: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        let of_kind = self.segments.iter().filter(move |segment| segment.p_type == kind);
        let start = |segment: &Elf64_Phdr| self.bias.wrapping_add(segment.p_vaddr as usize);
        of_kind.map(move |segment| start(segment)..start(segment) + segment.p_memsz as usize)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.ranges(libc::PT_LOAD).any(|range| range.contains(&address))
    }

    /// Each name with the word that holds its address. Until a lazy one is first called, that lies in the object itself.
    ///
    /// # Safety
    /// The object must stay loaded.
    pub unsafe fn imports(&self) -> impl Iterator<Item = (&CStr, *mut usize)> {
        // SAFETY: the loader has used these same tables. glibc has added the bias to their addresses, unless they are read-only.
        unsafe {
            let dynamic = self.ranges(libc::PT_DYNAMIC).next();
            let entries = dynamic.map_or(&[][..], |range| {
                std::slice::from_raw_parts(range.start as *const [i64; 2], range.len() / 16)
            });
            let value = move |tag| {
                entries
                    .iter()
                    .take_while(|entry| entry[0] != 0)
                    .find(|entry| entry[0] == tag)
                    .map(|entry| entry[1] as usize)
            };
            let address = move |tag| {
                value(tag)
                    .map(|found| if self.contains(found) { found } else { found.wrapping_add(self.bias) })
            };
            let table = move |(start, bytes)| {
                Some(std::slice::from_raw_parts(address(start)? as *const [u64; 3], value(bytes)? / 24))
            };
            // The first of the second table name no symbol, and are by far the most.
            let others =
                table((DT_RELA, DT_RELASZ)).and_then(|all| all.get(value(DT_RELACOUNT).unwrap_or(0)..));
            let relocations = [table((DT_JMPREL, DT_PLTRELSZ)), others].into_iter().flatten().flatten();
            let (symbols, names) = (address(DT_SYMTAB), address(DT_STRTAB));
            relocations.filter(|entry| IMPORT_RELOCATIONS.contains(&(entry[1] as u32))).filter_map(
                move |&[offset, info, _]| {
                    let symbol = &*(symbols? as *const Elf64_Sym).add((info >> 32) as usize);
                    let name = CStr::from_ptr((names? + symbol.st_name as usize) as *const _);
                    (symbol.st_shndx == 0)
                        .then_some((name, self.bias.wrapping_add(offset as usize) as *mut usize))
                },
            )
        }
    }

    /// # Safety
    /// The word must be in this object's data, and the value fit to take its place.
    pub unsafe fn overwrite(&self, word: *mut usize, value: usize) -> Option<()> {
        let page_of = |address: usize| address - address % page_bytes() as usize;
        let page = page_of(word as usize);
        let is_sealed = self
            .ranges(libc::PT_GNU_RELRO)
            .any(|range| (page_of(range.start)..page_of(range.end)).contains(&page));
        let is_data =
            |segment: &Elf64_Phdr| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W != 0;
        let data = Self { segments: self.segments.iter().copied().filter(is_data).collect(), ..self.clone() };
        // SAFETY: the page is data that the loader made read-only after it had written there, and ends so again.
        unsafe {
            let protect = |rights| !is_sealed || libc::mprotect(page as *mut c_void, 1, rights) == 0;
            (data.contains(word as usize) && protect(libc::PROT_READ | libc::PROT_WRITE)).then_some(())?;
            AtomicUsize::from_ptr(word).store(value, Ordering::Release);
            protect(libc::PROT_READ);
        }
        Some(())
    }
}

/// # Safety
/// The word must be in the data of a library that stays loaded, and the value fit to take its place.
pub unsafe fn overwrite(word: *mut usize, value: usize) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { Object::containing(word as usize)?.overwrite(word, value) }
}
