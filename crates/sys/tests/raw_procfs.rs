//! The allocation-free readers of `/proc`.

use std::ffi::CString;
use std::fs;

use gpuscope_sys::raw::RawFile;
use gpuscope_sys::raw_procfs::Mapping;
use proptest::prelude::*;

proptest! {
    #![proptest_config(gpuscope_test_support::seeded(48))]

    #[test]
    fn a_mapping_keeps_its_path(numbers: [u64; 4], path in "(/[ a-zé(-]{1,20})*", noise: Vec<u8>) {
        let [start, end, file_offset, inode] = numbers;
        let line = format!("{start:x}-{end:x} r-xp {file_offset:08x} fe:01 {inode}      {path}");
        let expected = Mapping { start, end, file_offset, inode, path: path.as_bytes() };
        prop_assert_eq!(Mapping::parse(line.as_bytes()), Some(expected));
        let of_data = line.replacen("r-xp", "rw-p", 1);
        prop_assert_eq!((Mapping::parse(of_data.as_bytes()), Mapping::parse(&noise)), (None, None));
    }

    #[test]
    fn lines_that_fit_the_buffer_are_found_whole(lines in prop::collection::vec("[a-z]{0,40}", 0..30)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        let (file, mut found) = (RawFile::open(&CString::new(file.path().to_str().unwrap()).unwrap()).unwrap(), Vec::new());
        file.find_line(&mut [0; 24], |line| {
            found.push(String::from_utf8(line.to_vec()).unwrap());
            None::<()>
        });
        prop_assert_eq!(found, lines.into_iter().filter(|line| line.len() < 24).collect::<Vec<_>>());
    }
}
