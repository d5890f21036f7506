//! Tells FP16 arithmetic from the moves that borrow its instructions, which no counter does.
//!
//! The compiler loads constants with `HFMA2 R, -RZ, RZ, c` and widens or negates with `HADD2 R, -RZ, R`. NVIDIA does not
//! document the encoding. The tests hold it against its disassembler, for sm_75 to sm_120.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use rustc_hash::FxHashMap;

use crate::cubin::{self, Error};

const INSTRUCTION_BYTES: usize = 16;
const ZERO_REGISTER: u8 = 0xff;
/// Above these bits is the form of the operands.
const OPERATION_MASK: u16 = 0x1ff;
const ADD: u16 = 0x30;
const FMAS: [u16; 2] = [0x31, 0x35];
const ADD_OF_REGISTERS: u16 = 0x230;

/// Instructions in the code, however often they run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fp16Arithmetic {
    pub adds: u64,
    pub fmas: u64,
}

impl std::ops::Add for Fp16Arithmetic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { adds: self.adds + other.adds, fmas: self.fmas + other.fmas }
    }
}

fn count(code: &[u8]) -> Fp16Arithmetic {
    let mut found = Fp16Arithmetic::default();
    for &[low, high, _result, first, second, ..] in code.as_chunks::<INSTRUCTION_BYTES>().0 {
        let opcode = u16::from_le_bytes([low, high & 0xf]);
        if first != ZERO_REGISTER && (opcode, second) != (ADD_OF_REGISTERS, ZERO_REGISTER) {
            found.adds += u64::from(opcode & OPERATION_MASK == ADD);
            found.fmas += u64::from(FMAS.contains(&(opcode & OPERATION_MASK)));
        }
    }
    found
}

/// By kernel. Each is taken to call every function that has a section of its own.
pub fn fp16_arithmetic(cubin: &[u8]) -> Result<FxHashMap<String, Fp16Arithmetic>, Error> {
    let sections = FileHeader64::<LE>::parse(cubin).or(Err(Error::NotCubin))?.sections(LE, cubin)?;
    let mut by_section = FxHashMap::default();
    // Sections that overlap could make a small file take long.
    let mut unread_bytes = cubin.len();
    for (index, header) in sections.enumerate() {
        if header.sh_flags(LE).contains(elf::SHF_EXECINSTR) {
            let code = header.data(LE, cubin)?;
            unread_bytes = unread_bytes.checked_sub(code.len()).ok_or(Error::Damaged)?;
            by_section.insert(index.0, (count(code), false));
        }
    }
    let (symbols, mut kernels) = (sections.symbols(LE, cubin, elf::SHT_SYMTAB)?, FxHashMap::default());
    for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| cubin::is_kernel(symbol)) {
        let section = symbols.symbol_section(LE, symbol, index)?;
        if let Some((own, is_kernel)) = section.and_then(|section| by_section.get_mut(&section.0)) {
            *is_kernel = true;
            kernels.insert(String::from_utf8_lossy(symbols.symbol_name(LE, symbol)?).into_owned(), *own);
        }
    }
    let functions = by_section.into_values().filter(|&(_, is_kernel)| !is_kernel);
    let called = functions.fold(Fp16Arithmetic::default(), |sum, (own, _)| sum + own);
    kernels.values_mut().for_each(|own| *own = *own + called);
    Ok(kernels)
}
