//! Explains `CUDA_VISIBLE_DEVICES` entry by entry, by CUDA's rules.

pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
pub const ORDER_VARIABLE: &str = "CUDA_DEVICE_ORDER";
const UUID_CHARS: usize = 36;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The device with this UUID.
    Names(String),
    /// CUDA stops reading here.
    NamesNothing,
    /// It starts several UUIDs, and CUDA stops reading here.
    Ambiguous,
    /// An index after a UUID or the reverse, and CUDA stops reading here.
    Mixed,
    /// CUDA then fails to start.
    Repeats,
    Unread,
}

/// CUDA reads a number as far as it goes, as `strtoul` does.
fn leading_number(entry: &str) -> Option<usize> {
    let entry = entry.trim_start();
    let digits = entry.strip_prefix('+').unwrap_or(entry);
    digits[..digits.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(digits.len())].parse().ok()
}

fn is_uuid(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-")
}

/// `by_ordinal` has the UUIDs as CUDA numbers them without the variable. `all` has those of all GPUs and MIG devices.
pub fn explain(value: &str, by_ordinal: &[String], all: &[String]) -> Vec<Effect> {
    let named = |entry: &str| {
        if !is_uuid(entry) {
            let uuid = leading_number(entry).and_then(|index| by_ordinal.get(index));
            return uuid.map_or(Effect::NamesNothing, |uuid| Effect::Names(uuid.clone()));
        }
        // CUDA takes either prefix for either kind, and reads no further than a whole UUID.
        let start: String = entry[4..].chars().take(UUID_CHARS).collect::<String>().to_lowercase();
        let is_meant =
            |uuid: &&String| !start.is_empty() && uuid.get(4..).is_some_and(|rest| rest.starts_with(&start));
        let mut matching = all.iter().filter(is_meant);
        match (matching.next(), matching.next()) {
            (Some(uuid), None) => Effect::Names(uuid.clone()),
            (Some(_), Some(_)) => Effect::Ambiguous,
            (None, _) => Effect::NamesNothing,
        }
    };
    let mut explained: Vec<(&str, Effect)> = Vec::new();
    for entry in value.split_terminator(',') {
        let effect = match (explained.last(), named(entry)) {
            (Some((_, last)), _) if !matches!(last, Effect::Names(_)) => Effect::Unread,
            (Some((last, _)), Effect::Names(_)) if is_uuid(last) != is_uuid(entry) => Effect::Mixed,
            (_, same) if explained.iter().any(|earlier| earlier.1 == same) => Effect::Repeats,
            (_, effect) => effect,
        };
        explained.push((entry, effect));
    }
    explained.into_iter().map(|(_, effect)| effect).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Effect::*;
    use super::*;

    fn effects(value: &str) -> Vec<Effect> {
        let all = ["GPU-ab12", "GPU-ab34", "MIG-ff00"].map(String::from);
        explain(value, &all[..2], &all)
    }

    #[test]
    fn each_kind_of_entry() {
        let [first, second, instance] =
            ["GPU-ab12", "GPU-ab34", "MIG-ff00"].map(|uuid| Names(uuid.to_owned()));
        assert_eq!(effects("1, 0gpu,"), [second.clone(), first.clone()]);
        assert_eq!(effects("0,-1,1"), [first.clone(), NamesNothing, Unread]);
        assert_eq!(effects("GPU-AB3,GPU-ab"), [second, Ambiguous]);
        assert_eq!(effects("0,0"), [first, Repeats]);
        assert_eq!(effects("MIG-f,0"), [instance, Mixed]);
        assert_eq!(effects("gpu-ab12,0"), [NamesNothing, Unread]);
        assert_eq!(effects(",0"), [NamesNothing, Unread]);
        assert_eq!(effects(""), []);
    }

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(512))]

        #[test]
        fn nothing_is_read_after_a_bad_entry(value in "((GPU-|MIG-|[0-2abf +é-]){0,4},?){0,6}") {
            let effects = effects(&value);
            let good = effects.iter().take_while(|effect| matches!(effect, Names(_))).count();
            prop_assert!(good <= 3 && effects.iter().skip(good + 1).all(|effect| *effect == Unread));
        }
    }
}
