//! A cubin that has symbols, and next to no code.

use std::ffi::CStr;

use gpuscope_standin::device::VARIABLE;

const HEADER_BYTES: u64 = 64;
const SYMBOL_BYTES: u64 = 24;

/// Numbers, each with its size.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, bytes)| value.to_le_bytes().into_iter().take(bytes)).collect()
}

/// With one kernel and one variable. A kernel whose name begins with `allocating` calls `malloc`, and one whose name
/// begins with `waiting` has a loop around an atomic operation.
pub fn with_kernel(kernel: &CStr) -> Vec<u8> {
    let mut strings = vec![0];
    let mut name = |text: &CStr| {
        let offset = strings.len() as u64;
        strings.extend(text.to_bytes_with_nul());
        offset
    };
    let symbol = |name, info, other, section, size| {
        pack(&[(name, 4), (info, 1), (other, 1), (section, 2), (0, 8), (size, 8)])
    };
    let mut symbols = [
        symbol(0, 0, 0, 0, 0),
        symbol(name(kernel), 0x12, 0x10, 3, 128),
        symbol(name(VARIABLE), 0x11, 0, 4, 8),
    ]
    .concat();
    if kernel.to_bytes().starts_with(b"allocating") {
        symbols.extend(symbol(name(c"malloc"), 0x12, 0, 0, 0));
    }
    let names = [c".strtab", c".symtab", c".text", c".nv.global"].map(name);
    let section = |name, kind, flags, offset, bytes: usize, link, entry_bytes| {
        pack(&[
            (name, 4),
            (kind, 4),
            (flags, 8),
            (0, 8),
            (offset, 8),
            (bytes as u64, 8),
            (link, 4),
            (0, 4),
            (1, 8),
            (entry_bytes, 8),
        ])
    };
    let instructions = [0x9a8, 0x947 | (-8i128 & 0xffff_ffff_ffff) << 34].map(i128::to_le_bytes);
    let code = if kernel.to_bytes().starts_with(b"waiting") { instructions.as_flattened() } else { &[] };
    let symbols_offset = 6 * HEADER_BYTES + code.len() as u64;
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        // An executable for a GPU, whose five section headers follow this one.
        pack(&[
            (2, 2),
            (190, 2),
            (1, 4),
            (0, 8),
            (0, 8),
            (HEADER_BYTES, 8),
            (0, 4),
            (HEADER_BYTES, 2),
            (0, 4),
        ]),
        pack(&[(HEADER_BYTES, 2), (5, 2), (1, 2)]),
        section(0, 0, 0, 0, 0, 0, 0),
        section(names[0], 3, 0, symbols_offset + symbols.len() as u64, strings.len(), 0, 0),
        section(names[1], 2, 0, symbols_offset, symbols.len(), 1, SYMBOL_BYTES),
        section(names[2], 1, 6, 6 * HEADER_BYTES, code.len(), 0, 0),
        section(names[3], 8, 3, 0, 8, 0, 0),
        code.to_vec(),
        symbols,
        strings,
    ]
    .concat()
}
