//! The file that `STANDIN_SCRIPT` names. It is read at each call, so a test can change the machine meanwhile.
//!
//! A line is `WHO KEY ANSWER`, and the last that fits wins. `WHO` is `sys`, a GPU as `1`, a MIG device as `1:0`, or `*`
//! for every GPU. `KEY` may be `*`. `ANSWER` is `!STATUS`, `hang`, or the values, in which `#` stands for the GPU's index.
//! What has no line is not supported. Each call is appended to the file that `STANDIN_LOG` names.

use std::ffi::c_char;
use std::io::Write;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

pub type Outcome<T> = Result<T, u32>;

pub const NOT_SUPPORTED: u32 = 3;
const UNKNOWN: u32 = 999;
pub const POLL: Duration = Duration::from_millis(10);

/// How many have started NVML, and the script's `Epoch` when the first did. In a later epoch its handles are dead.
pub static USERS: Mutex<(u32, Outcome<String>)> = Mutex::new((0, Err(NOT_SUPPORTED)));

pub fn log(function: &str) {
    if let Some(mut file) = env::var_os("STANDIN_LOG")
        .and_then(|path| fs::File::options().create(true).append(true).open(path).ok())
    {
        file.write_all(format!("{function}\n").as_bytes()).unwrap();
    }
}

/// A handle. 0 is the system.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Who(usize);

pub const SYSTEM: Who = Who(0);

impl Who {
    pub fn gpu(index: u32) -> Self {
        Self(index as usize + 1)
    }

    pub fn instance(self, index: u32) -> Self {
        Self(self.0 + ((index as usize + 1) << 8))
    }

    pub fn index(self) -> usize {
        (self.0 & 0xff).saturating_sub(1)
    }

    fn is_named(self, name: &str) -> bool {
        match self.0 {
            0 => name == "sys",
            1..0x100 => name == "*" || name == self.index().to_string(),
            _ => name == format!("{}:{}", self.index(), (self.0 >> 8) - 1),
        }
    }

    pub fn text(self, key: &str) -> Outcome<String> {
        if self != SYSTEM && matches!(&*USERS.lock().unwrap(), (1.., epoch) if *epoch != SYSTEM.text("Epoch"))
        {
            return Err(UNKNOWN);
        }
        loop {
            // A test that has ended takes its folder with it.
            let script = fs::read_to_string(env::var_os("STANDIN_SCRIPT").unwrap()).map_err(|_| UNKNOWN)?;
            let answer = script.lines().rev().find_map(|line| {
                let (who, rest) = line.trim().split_once(' ')?;
                let (known, answer) = rest.split_once(' ').unwrap_or((rest, ""));
                ((known == key || known == "*") && self.is_named(who)).then_some(answer)
            });
            match answer.ok_or(NOT_SUPPORTED)? {
                "hang" => thread::sleep(POLL),
                failure if failure.starts_with('!') => return Err(failure[1..].parse().unwrap()),
                values => return Ok(values.replace('#', &format!("{:x}", self.index()))),
            }
        }
    }

    pub fn numbers<T: FromStr>(self, key: &str) -> Outcome<Vec<T>> {
        let parse = |word: &str| word.parse().unwrap_or_else(|_| panic!("{key}: {word}"));
        Ok(self.text(key)?.split_whitespace().map(parse).collect())
    }

    pub fn number<T: FromStr>(self, key: &str) -> Outcome<T> {
        Ok(self.numbers(key)?.swap_remove(0))
    }

    /// Writes the answer's numbers to these places.
    pub unsafe fn scatter<T: FromStr>(self, key: &str, places: &[*mut T]) -> Outcome<()> {
        for (place, number) in places.iter().zip(self.numbers(key)?) {
            // SAFETY: the caller vouches for the places.
            unsafe { place.write(number) };
        }
        Ok(())
    }

    /// Writes the answer's numbers one after another.
    pub unsafe fn fill<T: FromStr>(self, key: &str, first: *mut T) -> Outcome<()> {
        let numbers: Vec<T> = self.numbers(key)?;
        // SAFETY: the caller vouches for the room.
        unsafe { first.copy_from(numbers.as_ptr(), numbers.len()) };
        Ok(())
    }
}

pub unsafe fn write_text(text: &str, buffer: *mut c_char, room: u32) {
    assert!(text.len() < room as usize, "no room for {text}");
    // SAFETY: the caller vouches for the room.
    unsafe { buffer.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
}
